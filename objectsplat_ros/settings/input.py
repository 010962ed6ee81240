"""Settings of topics, frames, calibration and timing."""

from dataclasses import dataclass

from objectsplat_ros.settings.declare import setting


@dataclass(frozen=True)
class InputSettings:
    image_topic: str = setting("", "Colour or grey images, raw or compressed. Found in a bag.")
    info_topic: str = setting("", "CameraInfo of the images. Empty: camera_info beside them.")
    use_depth: bool = setting(True, "Use depth images where there are some.")
    depth_topic: str = setting("", "Depth images, raw or compressedDepth. Found in a bag.")
    depth_info_topic: str = setting(
        "", "CameraInfo of depth that is not aligned to the colour image. Found in a bag."
    )
    pose_topic: str = setting(
        "",
        "Odometry, PoseStamped or PoseWithCovarianceStamped to use in place of TF. "
        "Found in a bag whose TF does not move the camera.",
    )
    tf_namespace: str = setting(
        "",
        "Namespace of the topics tf and tf_static, such as /robot0, or / for none. "
        "Empty: those in the namespaces above the images.",
    )
    use_path: bool = setting(True, "Move the map when a corrected Path arrives.")
    path_topic: str = setting("", "Path of corrected past poses of pose_frame. Found in a bag.")
    masks_topic: str = setting("", "Instance masks from another node, in place of our segmenter.")
    mask_names_topic: str = setting("", "vision_msgs LabelInfo that names the masks' numbers.")
    ignore_topic: str = setting("", "Masks that are non-zero on people or on the robot's body.")
    ignore_mask: str = setting("", "Image file that is non-zero where the robot sees itself.")
    map_frame: str = setting("", "Frame of the map. Empty: map if TF has it, else TF's root.")
    odom_frame: str = setting("odom", "The continuous frame below the map frame, if TF has one.")
    pose_frame: str = setting(
        "base_link", "Frame whose pose a PoseStamped, PoseWithCovarianceStamped or Path gives."
    )
    camera_frame: str = setting("", "Frame of the camera. Empty: the images' frame_id.")
    camera_axes: str = setting(
        "auto",
        "Axes of that frame: optical (z forward) or body (x forward). "
        "auto is optical, but refuses a frame that looks like a body frame.",
        choices=("auto", "optical", "body"),
    )
    image_kind: str = setting(
        "auto",
        "Whether the images still have lens distortion. "
        "auto is rectified where the topic's name has the word rect, rectified or undistorted.",
        choices=("auto", "raw", "rectified"),
    )
    time_offset_s: float = setting(
        0.0,
        "Added to the camera's stamps to find its pose: -0.15 if they are 150 ms late.",
        limits=(-1e10, 1e10),
    )
    depth_scale: float = setting(
        1.0,
        "Multiplies depth, read as millimetres if 16-bit and metres if float: "
        "0.1 for units of 0.1 mm.",
        limits=(1e-6, 1e6),
    )
    check_poses: bool = setting(
        True, "Leave out keyframes whose images disagree with their poses or with a resumed map."
    )
    calibrate: bool = setting(
        True, "Estimate and correct the camera's time offset, mount and lens. Needs check_poses."
    )
    check_up: bool = setting(True, "Withhold the grid where the map frame's z seems not to be up.")
    max_pose_gap_s: float = setting(
        0.5, "Longest time between two poses to interpolate over.", limits=(0.001, 60.0)
    )
    sync_tolerance_s: float = setting(
        0.04, "Largest difference in stamp between an image and its depth or mask.", limits=(0, 1.0)
    )
    max_wait_s: float = setting(
        1.5, "Longest that a live image waits for its pose or depth.", limits=(0.01, 20.0)
    )
