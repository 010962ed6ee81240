cmake_minimum_required(VERSION 3.16)
project(objectsplat_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB interfaces CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} msg/*.msg srv/*.srv)
rosidl_generate_interfaces(${PROJECT_NAME} ${interfaces}
  DEPENDENCIES builtin_interfaces geometry_msgs sensor_msgs std_msgs)

# CMake refuses to export NumPy's headers when they lie in a virtual environment in this folder.
set(bindings ${PROJECT_NAME}__rosidl_generator_py)
get_property(includes TARGET ${bindings} PROPERTY INTERFACE_INCLUDE_DIRECTORIES)
set_property(TARGET ${bindings} PROPERTY INTERFACE_INCLUDE_DIRECTORIES "$<BUILD_INTERFACE:${includes}>")

# rosidl already installs a Python package of this name, so our files join it.
ament_get_python_install_dir(python_dir)
set(patterns *.py *.safetensors *.txt *.html *.js *.css)
list(TRANSFORM patterns PREPEND ${PROJECT_NAME}/)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
list(REMOVE_ITEM files ${PROJECT_NAME}/__init__.py)
foreach(file ${files})
  get_filename_component(folder ${file} DIRECTORY)
  install(FILES ${file} DESTINATION ${python_dir}/${folder})
endforeach()

# A link in the checkout, which the glob above does not follow.
install(DIRECTORY config DESTINATION ${python_dir}/${PROJECT_NAME})

file(GLOB programs CONFIGURE_DEPENDS scripts/* examples/*.py)
# Once install.sh has made an environment, programs run in it without its being activated.
file(GLOB command CONFIGURE_DEPENDS .venv-robot/bin/objectsplat)
if(command)
  install(PROGRAMS ${command} DESTINATION bin)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${programs})
  get_filename_component(bin ${command} DIRECTORY)
  foreach(program ${programs})
    file(READ ${program} text)
    string(REPLACE "#!/usr/bin/env python3" "#!${bin}/python" text "${text}")
    get_filename_component(name ${program} NAME)
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/text/${name} "${text}")
    # With --symlink-install, the installed program is a link to this copy.
    file(COPY ${CMAKE_CURRENT_BINARY_DIR}/text/${name} DESTINATION programs
      FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
  endforeach()
  list(TRANSFORM programs REPLACE ".*/" ${CMAKE_CURRENT_BINARY_DIR}/programs/)
endif()
install(PROGRAMS ${programs} DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME})

ament_export_dependencies(rosidl_default_runtime)
ament_package()
