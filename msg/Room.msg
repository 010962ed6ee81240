uint32 id                      # counted apart from the objects' ids
string name                    # such as "kitchen"; "room" where its objects do not tell
float32 score                  # confidence in the name, 0 to 1
geometry_msgs/Point center     # a point of its floor, far from its outline
float32 area_m2                # of the part that has been seen
geometry_msgs/Point[] outline  # on the floor, counter-clockwise
uint32[] neighbors             # the rooms that it opens into
