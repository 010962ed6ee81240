"""A tour as the bag that a robot with an RGB-D camera would have recorded."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from tqdm import tqdm

from objectsplat_ros.core import rigid
from objectsplat_ros.recordings.bag_writer import BagWriter
from objectsplat_ros.synthetic.motion import BODY_FROM_OPTICAL
from objectsplat_ros.synthetic.tours import REVISITED_KEYFRAMES, Tour

MASKS_TOPIC = "/camera/color/instances"
START_NS, PERIOD_NS = 1_700_000_000 * 10**9, 400_000_000
_OPTICAL = "camera_color_optical_frame"


def write_bag(folder: Path, tour: Tour, drift_m: float = 0.0, drift_deg: float = 0.0) -> None:
    """Colour, true depth, true masks and TF, in a new folder.

    With drift, the odometry's error grows evenly to that size, and map -> odom jumps to cancel it
    halfway through the keyframes that a loop sees again.
    """
    poses, base_from_camera = tour.world_from_camera, np.eye(4)
    base_from_camera[:3, :3] = BODY_FROM_OPTICAL
    closure = max(len(poses) - REVISITED_KEYFRAMES // 2, 1)
    errors = _drift(poses, np.minimum(np.arange(len(poses)) / closure, 1), drift_m, drift_deg)
    views = tqdm(tour.views(), "rendering", len(poses), leave=False, unit="image", disable=None)
    with BagWriter(folder) as bag:
        bag.static_transforms(START_NS, [("base_link", _OPTICAL, base_from_camera)])
        for k, (color, depth_m, ids) in enumerate(views):
            stamp_ns = START_NS + k * PERIOD_NS
            map_from_odom = rigid.invert(errors[k]) if k >= closure else np.eye(4)
            odom_from_base = errors[k] @ poses[k] @ rigid.invert(base_from_camera)
            edges = [("map", "odom", map_from_odom), ("odom", "base_link", odom_from_base)]
            bag.transforms(stamp_ns, edges)
            bag.camera_info("/camera/color/camera_info", stamp_ns, _OPTICAL, tour.camera)
            bag.image("/camera/color/image_raw", stamp_ns, _OPTICAL, color)
            millimetres = np.rint(1000 * depth_m).astype(np.uint16)
            bag.image("/camera/aligned_depth_to_color/image_raw", stamp_ns, _OPTICAL, millimetres)
            bag.image(MASKS_TOPIC, stamp_ns, _OPTICAL, ids.astype(np.uint16))


def _drift(poses: np.ndarray, shares: np.ndarray, metres: float, degrees: float) -> np.ndarray:
    """odom_from_world for each pose: a turn about the start, and a level shift."""
    errors, start = np.tile(np.eye(4), (len(poses), 1, 1)), poses[0, :3, 3]
    errors[:, :3, :3] = Rotation.from_rotvec(np.outer(shares, (0, 0, degrees)), True).as_matrix()
    errors[:, :3, 3] = start - errors[:, :3, :3] @ start + np.outer(shares * metres, (0.8, 0.6, 0))
    return errors
