cmake_minimum_required(VERSION 3.16)
project(nav2_msgs)
set(dependencies builtin_interfaces geometry_msgs)
include(../interfaces.cmake)
