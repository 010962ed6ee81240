"""What planners get from the map: the ground, the grid, distances and poses to go to."""
