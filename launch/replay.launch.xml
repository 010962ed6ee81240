<launch>
  <!-- Every argument of objectsplat.launch.xml works here too. -->
  <arg name="bag" description="A rosbag2 folder"/>
  <arg name="rate" default="1.0" description="Speed of the replay"/>

  <include file="$(find-pkg-share objectsplat_ros)/launch/objectsplat.launch.xml">
    <arg name="use_sim_time" value="true"/>
    <arg name="topics_from" value="$(var bag)"/>
  </include>

  <!-- Discovery can take over 3 s, and what is played before it is lost. -->
  <executable output="screen"
              cmd="$(exec-in-pkg when_active objectsplat_ros) $(var namespace)/mapper
                   ros2 bag play $(var bag) --rate $(var rate) --delay 5 --clock 30"/>
</launch>
