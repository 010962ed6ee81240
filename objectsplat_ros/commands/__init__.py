"""One module for each subcommand of `objectsplat`."""
