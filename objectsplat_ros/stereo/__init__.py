"""Keyframes to metric depth."""
