"""Where a robot should stand to see an object of the map."""
