"""Objects as vision_msgs detections."""

from collections.abc import Iterable

from std_msgs.msg import Header
from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesisWithPose

from objectsplat_ros.msg import Object


def message(header: Header, objects: Iterable[Object]) -> Detection3DArray:
    return Detection3DArray(header=header, detections=[_detection(header, o) for o in objects])


def _detection(header: Header, item: Object) -> Detection3D:
    result = ObjectHypothesisWithPose()
    result.hypothesis.class_id, result.hypothesis.score = item.name, item.score
    result.pose.pose = item.pose
    detection = Detection3D(header=header, id=str(item.id), results=[result])
    detection.bbox.center, detection.bbox.size = item.pose, item.size
    return detection
