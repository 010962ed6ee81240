cmake_minimum_required(VERSION 3.16)
project(moveit_msgs)
set(dependencies geometry_msgs sensor_msgs shape_msgs std_msgs trajectory_msgs)
include(../interfaces.cmake)
