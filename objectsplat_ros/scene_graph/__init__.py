"""What a planner asks about objects: when they were seen, what holds them, and their rooms."""
