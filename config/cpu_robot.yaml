# A robot with a few CPU cores and no GPU, which also has other work to do.
/**:
  ros__parameters:
    profile: realtime
    device: cpu
    map:
      max_range_m: 5.0
      keyframe_distance_m: 0.12
      keyframe_angle_deg: 12.0
      memory_mb: 256
    objects:
      prompts: 8
    node:
      publish_period_s: 1.0
