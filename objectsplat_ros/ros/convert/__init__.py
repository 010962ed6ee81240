"""Conversions between the core's arrays and ROS messages, one module for each family."""
