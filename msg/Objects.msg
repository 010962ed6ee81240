# Every object in the map.

std_msgs/Header header
Object[] objects
