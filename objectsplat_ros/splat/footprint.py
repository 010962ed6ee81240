"""What a surfel covers and which depth a pixel gets: the rules that every backend follows."""

# Compositing, as compiled into gsplat.
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4
LOW_PASS = 2.0  # inverse variance, in pixels, of the least that a surfel covers

EDGE_SIGMAS = 3.33  # where an opaque surfel falls under MIN_ALPHA
# A surfel whose edge comes nearer than this is left out: it would smear over the image.
NEAR_M = 0.05

# The median surfel of a pixel is the one that takes its transmittance under a half. Its plane
# holds up to EDGE_SIGMAS plus this share of its depth from its centre; past that the ray only
# grazes it, and the centre's depth is used.
PLANE_REACH = 0.03
# The blended plane is used where it is within this share of the median surfel's depth. Elsewhere
# the blend mixes separate surfaces and would hang in the air between them.
BLEND_TOLERANCE = 0.01
MIN_FACING = 1e-6
