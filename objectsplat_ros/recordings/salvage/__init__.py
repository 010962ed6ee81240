"""Reads bag files from front to back, stepping over whatever is damaged."""
