"""Working images from a camera that slides sideways through the box room."""

import numpy as np
from support import mapping

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.resample import working_image
from objectsplat_ros.settings.tree import Settings

CAMERA = Pinhole(256, 192, 200.0, 204.0, 124.0, 97.0)
POSES = np.array(mapping.slide(10, x=-0.6))
SETTINGS = Settings()


def images():
    frames = mapping.frames(POSES, depth=False, camera=CAMERA)
    return [working_image(f, k, f.map_from_camera, SETTINGS.map) for k, f in enumerate(frames)]
