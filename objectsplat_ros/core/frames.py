"""What goes into the mapper."""

from dataclasses import dataclass, field

import numpy as np

from objectsplat_ros.core.camera import Pinhole

Window = tuple[float, float, float, float]  # left, top, right and bottom, as shares of an image
WHOLE_VIEW: Window = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Frame:
    """A rectified image with its calibration and the pose at its stamp."""

    stamp_ns: int
    map_frame: str
    camera: Pinhole
    color: np.ndarray  # [H, W, 3] uint8 RGB
    odom_from_camera: np.ndarray  # continuous, so safe for stereo baselines
    map_from_odom: np.ndarray  # may jump; the identity where poses have no odom frame
    depth_m: np.ndarray | None = None  # [H, W] float32 along z; 0 = no measurement
    ignore: np.ndarray | None = None  # [H, W] bool: the robot's body, people, rectified borders
    base_from_camera: np.ndarray | None = None  # where the robot's base is, if TF has one
    # Stamp and odom_from_camera of some of the images since the last keyframe, oldest first.
    skipped_poses: tuple[tuple[int, np.ndarray], ...] = ()

    @property
    def map_from_camera(self) -> np.ndarray:
        return self.map_from_odom @ self.odom_from_camera


@dataclass(frozen=True)
class Detection:
    """What our detector made of a mask."""

    score: float  # that it is a whole thing, from 0 to 1; 0 if only a point prompt found it
    descriptor: np.ndarray  # of the box that fits it best; see objectgs/owl.py


@dataclass(frozen=True)
class Masks:
    """One frame's instances. The image covers the frame's field of view at any resolution."""

    stamp_ns: int
    numbers: np.ndarray  # [h, w] int32, arbitrary in each frame; 0 = no instance
    names: dict[int, str] = field(default_factory=dict)  # class name by number
    embeddings: dict[int, np.ndarray] = field(default_factory=dict)  # unit vector by number
    detections: dict[int, Detection] = field(default_factory=dict)  # by number


@dataclass(frozen=True)
class MaskRequest:
    """A keyframe for the segmenter, with what the map already knows of it."""

    stamp_ns: int
    color: np.ndarray  # [H, W, 3] uint8 RGB
    known_ids: np.ndarray  # [h, w] uint32 ids rendered from the map; 0 = unlabelled
    wanted_embeddings: tuple[int, ...] = ()  # ids for which this is one of the best views
    window: Window = WHOLE_VIEW  # the part to segment; the masks still span the whole image


@dataclass(frozen=True)
class Route:
    """Corrected past poses of the camera, as a SLAM system gives them after a loop closure."""

    stamps_ns: np.ndarray  # [N] int64, increasing
    map_from_camera: np.ndarray  # [N, 4, 4]
