"""Training data and loops for the shipped networks."""
