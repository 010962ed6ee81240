"""Keyframes to metric depth and its expected error."""
