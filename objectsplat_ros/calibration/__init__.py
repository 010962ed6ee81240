"""Checks of images, depth, calibration and poses against each other."""
