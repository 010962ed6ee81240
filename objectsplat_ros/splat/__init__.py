"""2D Gaussian surfels: rendering, losses and refinement."""
