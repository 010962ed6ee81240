"""`python -m objectsplat_ros` is the `objectsplat` command."""

import sys

from objectsplat_ros.cli import main

sys.exit(main())
