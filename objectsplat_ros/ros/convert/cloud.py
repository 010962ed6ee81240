"""The labelled cloud as a PointCloud2 that RViz and PCL both read."""

from collections.abc import Iterable

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from objectsplat_ros.objectgs.colors import id_colors

# rgb is an integer, because as a float many colours are NaN and readers skip those points.
_FIELDS = (
    ("x", 0, PointField.FLOAT32),
    ("y", 4, PointField.FLOAT32),
    ("z", 8, PointField.FLOAT32),
    ("rgb", 12, PointField.UINT32),
    ("label", 16, PointField.UINT32),
    ("completed", 20, PointField.UINT8),
)
_POINT = np.dtype([("xyz", "<f4", 3), ("bgra", "u1", 4), ("label", "<u4"), ("completed", "<u4")])


def pack(cloud: np.ndarray, by_object: bool = False) -> bytes:
    """CLOUD records as a run of a message's data, in their own colours or their objects'."""
    points = np.empty(len(cloud), _POINT)
    points["xyz"] = cloud["position"]
    points["bgra"][:, 2::-1] = id_colors(cloud["label"]) if by_object else cloud["color"]
    points["bgra"][:, 3] = 255
    points["label"] = cloud["label"]
    points["completed"] = cloud["completed"]
    return points.tobytes()


def message(header: Header, packed: Iterable[bytes]) -> PointCloud2:
    cloud = PointCloud2(header=header, height=1, point_step=_POINT.itemsize, is_dense=True)
    cloud.fields = [PointField(name=n, offset=o, datatype=t, count=1) for n, o, t in _FIELDS]
    for run in packed:
        cloud.data.frombytes(run)
    cloud.row_step = len(cloud.data)
    cloud.width = cloud.row_step // cloud.point_step
    return cloud
