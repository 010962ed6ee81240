# Merge this into your Nav2 parameters to add the mapper's grid to a lidar map, with stock plugins,
# and start beside_lidar.launch.xml too. docs/nav2.md gives the reason for each choice.
global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      rolling_window: true  # so that the whole map is drawn again in every cycle
      width: 50  # metres, around the robot: twice the distance to the furthest goal
      height: 50
      resolution: 0.04  # no coarser than map.voxel_m, or thin obstacles fall between cells
      track_unknown_space: true
      use_maximum: false  # in a rolling costmap, true makes every cell unknown
      # Keep your own static_layer, obstacle_layer and inflation_layer, in this order.
      plugins: [static_layer, obstacle_layer, objectsplat_layer, inflation_layer]
      static_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_subscribe_transient_local: true
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
      objectsplat_layer:
        plugin: nav2_costmap_2d::KeepoutFilter
        filter_info_topic: /objectsplat/grid_filter_info
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
