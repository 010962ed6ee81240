"""Procedural rooms for the demo, the tests and training."""
