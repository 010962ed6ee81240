"""What planners get from the map: the ground and the occupancy grid."""
