"""Fusion, meshes, free space and distances."""
