"""The files that mapping leaves for other tools."""
