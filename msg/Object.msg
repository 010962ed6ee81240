string OBJECT=object
string STRUCTURE=structure

uint32 id                   # the label in the cloud, the mesh and id images; never reused
string kind                 # STRUCTURE for floor, walls and ceiling; else OBJECT
string name                 # "unknown" where nothing in the vocabulary fits
float32 score               # confidence in the name, 0 to 1
geometry_msgs/Pose pose     # centre and axes of the oriented box
geometry_msgs/Vector3 size  # edge lengths of the box, in metres
uint32 points               # cloud points that carry this id

uint32 views                       # segmented keyframes that had a mask of it
builtin_interfaces/Time last_seen  # stamp of the newest keyframe that showed it
uint32 rests_on                    # id of what it stands, lies or hangs on; 0 = not known
uint32 inside                      # id of what encloses it; 0 = nothing
uint32 room                        # id of its room; 0 = none
string room_name                   # that room's name; empty for none
