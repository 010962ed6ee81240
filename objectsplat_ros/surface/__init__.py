"""What is derived from the surfels: meshes, clouds and distances."""
