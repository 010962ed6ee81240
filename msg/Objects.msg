# Every object and every room in the map.

std_msgs/Header header
Object[] objects
Room[] rooms
