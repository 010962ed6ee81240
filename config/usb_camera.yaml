# A plain USB camera through usb_cam or v4l2_camera, calibrated with camera_calibration.
/**:
  ros__parameters:
    input:
      image_topic: /image_raw
      use_depth: false
      # These drivers stamp images with whatever frame_id they are given. Use `body` if that frame
      # has x forward, as camera_link does.
      camera_axes: auto
      # Images are often stamped when they arrive. If `objectsplat doctor` finds that features
      # disagree with the poses, try values from -0.03 to -0.15.
      time_offset_s: 0.0
    map:
      max_range_m: 6.0
