# An Intel RealSense D400, with realsense2_camera started with align_depth.enable:=true.
# Drivers before 4.55 publish under /camera, and not /camera/camera.
/**:
  ros__parameters:
    input:
      image_topic: /camera/camera/color/image_raw
      depth_topic: /camera/camera/aligned_depth_to_color/image_raw
    map:
      # Its depth error grows with the square of range, to about a voxel at 4 m.
      max_range_m: 4.0
      depth_noise_m: 0.004
