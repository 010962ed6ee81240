"""What `objectsplat doctor` looks at."""
