# Merge this into your Nav2 parameters to plan on the mapper's grid, with stock plugins.
# Beside a lidar map, use beside_lidar.yaml instead. See docs/nav2.md.
global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map  # the mapper's frame: a fixed costmap applies no transform to the grid
      track_unknown_space: true  # Nav2's default turns unseen space into free space
      plugins: [objectsplat_layer, inflation_layer]
      objectsplat_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /objectsplat/grid
        map_subscribe_transient_local: true
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.55

planner_server:
  ros__parameters:
    GridBased:
      allow_unknown: false
