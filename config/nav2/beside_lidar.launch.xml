<!-- Tells the keepout filter of beside_lidar.yaml where the mapper's grid is. -->
<launch>
  <arg name="grid" default="/objectsplat/grid"/>
  <node pkg="nav2_map_server" exec="costmap_filter_info_server" name="objectsplat_filter_info" output="screen">
    <param name="filter_info_topic" value="/objectsplat/grid_filter_info"/>
    <param name="mask_topic" value="$(var grid)"/>
  </node>
  <node pkg="nav2_lifecycle_manager" exec="lifecycle_manager" name="objectsplat_filter_manager" output="screen">
    <param name="autostart" value="true"/>
    <param name="node_names" value="[objectsplat_filter_info]"/>
  </node>
</launch>
