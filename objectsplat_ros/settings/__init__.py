"""Every setting, declared once; YAML, flags, ROS parameters and the reference follow."""
