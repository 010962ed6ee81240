# A camera on an arm, about 0.3 m from a table. Lengths are a fifth to a tenth of a room's.
/**:
  ros__parameters:
    map:
      voxel_m: 0.006
      max_range_m: 1.0
      keyframe_distance_m: 0.015
      keyframe_angle_deg: 5.0
      jump_m: 0.02
    planning:
      # The table is the floor.
      radius_m: 0.03
      band_low_m: 0.02
      band_high_m: 0.5
