# One cube of the surface. A chunk replaces the earlier one with its key; one without triangles is gone.

int32[3] key
float64[3] origin     # in the header's frame; vertices are relative to it, which keeps float32 exact
float32[] vertices    # x, y, z of each vertex
uint32[] triangles    # three vertex indices each, counter-clockwise seen from free space
uint8[] colors        # r, g, b of each vertex
uint32[] labels       # object id of each vertex; 0 = unlabelled
uint8[] completed     # for each vertex: 1 = predicted, 0 = measured
