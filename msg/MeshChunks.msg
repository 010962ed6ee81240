# The chunks that changed, or the whole mesh, which is sent whenever a subscriber joins.

std_msgs/Header header  # stamp of the newest keyframe whose surface is in the map
uint64 sequence         # one more in each message; after a gap, subscribe again to get the whole mesh
bool whole              # true: drop every chunk that is not in this message
MeshChunk[] chunks
