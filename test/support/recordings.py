"""The messages of a robot that drives past the analytic scene, to feed live or write as a bag."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from support import scenes

from objectsplat_ros.core import rigid
from objectsplat_ros.core.frames import Frame
from objectsplat_ros.recordings.bag_writer import (
    BagWriter,
    build,
    header,
    image_message,
    info_message,
    tf_message,
    vector,
)
from objectsplat_ros.recordings.bags import Bag
from objectsplat_ros.recordings.replay import Replay
from objectsplat_ros.sensors.assembler import Assembler
from objectsplat_ros.sensors.poses import BODY_FROM_OPTICAL
from objectsplat_ros.settings.input import InputSettings
from objectsplat_ros.settings.load import load_settings

START_NS = 1_700_000_000 * 10**9
OPTICAL = "camera_optical_frame"
IMAGE, INFO, DEPTH = "/camera/color/image_raw", "/camera/color/camera_info", "/camera/depth/image"
SCENE = scenes.Scene()
CAMERA = scenes.CAMERA.resized(64, 48)
BASE_FROM_LINK = rigid.from_parts([0.1, 0.02, 1.1], Rotation.from_euler("y", 0.2).as_quat())
BASE_FROM_OPTICAL = BASE_FROM_LINK @ BODY_FROM_OPTICAL
MOUNT = [("base_link", "camera_link", BASE_FROM_LINK), ("camera_link", OPTICAL, BODY_FROM_OPTICAL)]


class Event(NamedTuple):
    time_s: float  # when it arrives
    topic: str
    message: object


def ns(time_s):
    return START_NS + round(time_s * 1e9)


def shift(x=0.0, y=0.0, z=0.0, yaw=0.0):
    return rigid.from_parts([x, y, z], Rotation.from_euler("z", yaw).as_quat())


def map_from_base(time_s):
    return shift(-1 + 0.2 * time_s, -0.5 + 0.5 * time_s, 0, 0.2 - 0.3 * time_s)


def map_from_camera(time_s):
    return map_from_base(time_s) @ BASE_FROM_OPTICAL


def pose_message(time_s, pose, frame="map", kind="PoseStamped", child="base_link"):
    head = header(ns(time_s), frame)
    plain = build(
        "geometry_msgs/Pose",
        position=vector("Point", pose[:3, 3]),
        orientation=vector("Quaternion", rigid.quaternion_xyzw(pose)),
    )
    if kind == "PoseStamped":
        return build("geometry_msgs/PoseStamped", header=head, pose=plain)
    full = build("geometry_msgs/PoseWithCovariance", pose=plain, covariance=np.zeros(36))
    if kind == "PoseWithCovarianceStamped":
        return build(f"geometry_msgs/{kind}", header=head, pose=full)
    zero = vector("Vector3", [0, 0, 0])
    twist = build("geometry_msgs/Twist", linear=zero, angular=zero)
    twist = build("geometry_msgs/TwistWithCovariance", twist=twist, covariance=np.zeros(36))
    return build("nav_msgs/Odometry", header=head, child_frame_id=child, pose=full, twist=twist)


def path_message(time_s, times_s, pose_at=map_from_base, frame="map"):
    poses = [pose_message(each, pose_at(each), frame) for each in times_s]
    return build("nav_msgs/Path", header=header(ns(time_s), frame), poses=poses)


def mount(time_s=-0.1):
    return [Event(time_s, "/tf_static", tf_message(ns(time_s), MOUNT))]


def pose_times(end_s):
    """50 Hz, and never at an image's stamp."""
    return np.arange(-0.043, end_s + 0.06, 0.02)


def tf(times_s, parent="map", child="base_link", pose_at=map_from_base, delay_s=0.0):
    return [
        Event(each + delay_s, "/tf", tf_message(ns(each), [(parent, child, pose_at(each))]))
        for each in times_s
    ]


def pictures(
    times_s, depth=True, camera=CAMERA, frame=OPTICAL, late_s=0.0, pose_at=map_from_camera
):
    events = []
    for each in times_s:
        color, depth_m, _ = scenes.render(SCENE, camera, pose_at(each))
        stamp_ns = ns(each + late_s)
        events.append(Event(each + late_s, INFO, info_message(stamp_ns, frame, camera)))
        events.append(Event(each + late_s, IMAGE, image_message(stamp_ns, frame, color)))
        if depth:
            events.append(Event(each + late_s, DEPTH, image_message(stamp_ns, frame, depth_m)))
    return events


def drive(count=5, period_s=0.2, **options):
    times_s = np.arange(count) * period_s
    return mount() + tf(pose_times(times_s[-1])) + pictures(times_s, **options)


def on(events, topic):
    return [event.message for event in events if event.topic == topic]


def without(events, *topics):
    return [event for event in events if event.topic not in topics]


def every_frame(*_):
    return True


class Live:
    """An assembler that is fed as the node feeds it, under an injected clock."""

    def __init__(self, events=(), accept=every_frame, **settings):
        topics = {"image_topic": IMAGE, "info_topic": INFO, "depth_topic": DEPTH}
        self.settings = InputSettings(**topics | settings)
        self.now_s, self.jobs, self.items = 0.0, [], []
        self.assembler = Assembler(self.settings, accept, lambda: self.now_s)
        self.feed(events)

    def feed(self, events):
        for event in sorted(events, key=lambda event: event.time_s):
            self.now_s = event.time_s
            if event.topic.startswith("/tf"):
                self.assembler.add_tf(event.message, static=event.topic == "/tf_static")
            for name, topic in vars(self.settings).items():
                if name.endswith("_topic") and topic == event.topic:
                    getattr(self.assembler, f"add_{name.removesuffix('_topic')}")(event.message)
            self.wait(0)
        return self

    def wait(self, seconds=2.0):
        self.now_s += seconds
        for job in self.assembler.poll():
            self.jobs.append(job)
            self.items.append(job.decode())
        return self

    @property
    def frames(self):
        return of_type(self.items, Frame)


def of_type(items, kind):
    return [item for item in items if isinstance(item, kind)]


def write_bag(folder, events):
    with BagWriter(folder) as bag:
        for event in sorted(events, key=lambda event: event.time_s):
            bag.write(event.topic, ns(event.time_s), event.message)
    return folder


class Replayed:
    """All that a bag gives, with every frame a keyframe."""

    def __init__(self, path, **settings):
        overrides = {f"input.{name}": value for name, value in settings.items()}
        with Bag(path) as bag:
            replay = Replay(bag, load_settings(overrides=overrides), every_frame)
            self.jobs = list(replay.jobs())
            self.damage = bag.damage
        self.items = [job.decode() for job in self.jobs]
        self.frames = of_type(self.items, Frame)
        self.survey, self.drops = replay.survey, replay.assembler.drops


def surface_error_m(frames, origin=(0, 0, 0)):
    """The worst frame's 95th percentile of distance from its depth to the true surface."""
    errors_m = []
    for frame in frames:
        measured = frame.depth_m > 0
        assert measured.mean() > 0.5
        points = (frame.camera.rays() * frame.depth_m[..., None])[measured].astype(float)
        in_scene = rigid.apply(frame.map_from_camera, points) - origin
        errors_m.append(np.quantile(scenes.distance_m(SCENE, in_scene), 0.95))
    return max(errors_m)
