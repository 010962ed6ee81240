string OBJECT=object
string STRUCTURE=structure

uint32 id                   # the label in the cloud, the mesh and id images; never reused
string kind                 # STRUCTURE for floor, walls and ceiling; else OBJECT
string name                 # "unknown" where nothing in the vocabulary fits
float32 score               # confidence in the name, 0 to 1
geometry_msgs/Pose pose     # centre and axes of the oriented box
geometry_msgs/Vector3 size  # edge lengths of the box, in metres
uint32 points               # cloud points that carry this id
