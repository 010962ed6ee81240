# In MoveIt, this message belongs to octomap_msgs.
std_msgs/Header header
geometry_msgs/Pose origin
Octomap octomap
