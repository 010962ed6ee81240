"""Bags and other recorded formats, read and written."""
