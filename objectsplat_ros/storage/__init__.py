"""Bags, PLY files and the map file."""
