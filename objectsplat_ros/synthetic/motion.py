"""How cameras are carried and driven through a scene.

A track is a fine polyline of x, y, z, yaw, pitch (up is positive) and roll.
"""

import itertools

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from objectsplat_ros.synthetic.caster import cast
from objectsplat_ros.synthetic.paths import STEP_M, Paths, evenly
from objectsplat_ros.synthetic.scene import Scene

MOTIONS = {"handheld": 0.48, "wheeled": 0.25, "orbit": 0.17, "tabletop": 0.1}
BODY_FROM_OPTICAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])


def trajectory(
    rng: Generator, scene: Scene, motion: str, count: int, frames_per_keyframe: float = 1
) -> np.ndarray:
    """[count, 4, 4] poses of the optical frame."""
    step_m, step_rad = rng.uniform(0.08, 0.25), np.radians(rng.uniform(8, 12))
    length_m = 1 + step_m * count / frames_per_keyframe
    targets = scene.tables if motion == "tabletop" else scene.exhibits
    if motion in ("orbit", "tabletop") and len(targets):
        track = _orbit(rng, scene, targets, close=motion == "tabletop")
        step_m = min(step_m, 0.12) if motion == "tabletop" else step_m
    elif motion == "wheeled":
        track = _wheeled(rng, scene, length_m)
    else:
        track = _handheld(rng, scene, length_m)
    progress = keyframes_along(track, step_m, step_rad)
    # A track that is too short is travelled there and back.
    wanted = np.arange(count) / frames_per_keyframe
    return poses_at(
        track, progress, progress[-1] - np.abs(wanted % (2 * progress[-1]) - progress[-1])
    )


def keyframes_along(track: np.ndarray, step_m: float, step_rad: float) -> np.ndarray:
    """How many keyframes lie before each point of a track."""
    moves = np.linalg.norm(np.diff(track, axis=0).reshape(-1, 2, 3), axis=2)
    return np.append(0, (1e-6 + (moves / (step_m, step_rad)).max(axis=1)).cumsum())


def poses_at(track: np.ndarray, progress: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    states = np.stack([np.interp(wanted, progress, column) for column in track.T], axis=1)
    poses = np.tile(np.eye(4), (len(states), 1, 1))
    body = Rotation.from_euler("ZYX", states[:, 3:] * (1, -1, 1)).as_matrix()
    poses[:, :3, :3], poses[:, :3, 3] = body @ BODY_FROM_OPTICAL, states[:, :3]
    return poses


def _sway(rng: Generator, count: int, over_m: float) -> np.ndarray:
    """Smooth noise of about unit size, within +-2."""
    sigma = over_m / STEP_M
    noise = gaussian_filter1d(rng.normal(size=count + 8 * int(sigma)), sigma)[4 * int(sigma) :]
    return 2 * np.tanh(noise[:count] * (np.sqrt(np.pi) * sigma / 2) ** 0.5)


def _wander(rng: Generator, paths: Paths, length_m: float) -> np.ndarray:
    spots = paths.spots
    legs = [spots[rng.choice(len(spots), 1, p=paths.room_m / paths.room_m.sum())]]
    behind = legs[0][0]
    for _ in range(2 + int(length_m)):
        here, choices = legs[-1][-1], spots[rng.integers(len(spots), size=4)]
        apart = np.linalg.norm(choices - here, axis=1) + np.linalg.norm(choices - behind, axis=1)
        legs.append(paths.between(here, choices[apart.argmax()]))
        behind = here
        if sum(map(len, legs)) * 0.05 > 1.2 * length_m:
            break
    return np.vstack(legs)


def _heading(route: np.ndarray) -> np.ndarray:
    forward = np.gradient(route, axis=0)
    return np.unwrap(np.arctan2(forward[:, 1], forward[:, 0]))


def _gaze(rng: Generator, scene: Scene, eyes: np.ndarray) -> np.ndarray:
    """Yaw that pans on from glance to glance, towards views with some depth and things in them."""
    stride = int(rng.uniform(0.35, 0.9) / STEP_M)
    glances, around = eyes[::stride], np.linspace(0, 2 * np.pi, 36, endpoint=False)
    rays = np.stack([np.cos(around), np.sin(around), np.full(36, -0.22)], axis=1)
    hits = cast(scene.tree, glances[:, None], rays)
    is_thing = (np.array(scene.kinds) == "object")[scene.instance_of[hits.face]]
    appeal = np.log(np.clip(hits.distance, 0.1, 2.5)) + 0.4 * is_thing
    appeal = gaussian_filter1d(appeal, 2, axis=1, mode="wrap")
    turns, pan = np.arange(-7, 8), rng.choice([-1, 1]) * rng.uniform(0.5, 4)
    looks = [int((appeal[0] + rng.normal(0, 0.15, 36)).argmax())]
    for row in appeal[1:]:
        pan *= -1 if rng.random() < 0.12 else 1
        score = row[(looks[-1] + turns) % 36] - 0.012 * (turns - pan) ** 2
        looks.append(looks[-1] + turns[(score + rng.normal(0, 0.04, 15)).argmax()])
    yaw = np.interp(np.arange(len(eyes)), stride * np.arange(len(looks)), looks) * around[1]
    return gaussian_filter1d(yaw, stride / 3, mode="nearest")


def _handheld(rng: Generator, scene: Scene, length_m: float) -> np.ndarray:
    paths = Paths(scene.plan, 0.55)
    return carried(rng, scene, paths.rounded(_wander(rng, paths, length_m)))


def carried(rng: Generator, scene: Scene, route: np.ndarray) -> np.ndarray:
    """The track of a camera in the hand of someone who walks a route and looks about."""
    n = len(route)
    z = rng.uniform(1.1, 1.7) + rng.uniform(0.01, 0.06) * _sway(rng, n, 0.3)
    yaw = _gaze(rng, scene, np.column_stack([route, z])) + 0.04 * _sway(rng, n, 0.15)
    pitch = rng.uniform(-0.5, 0) + rng.uniform(0.04, 0.3) * _sway(rng, n, rng.uniform(0.25, 0.8))
    roll = rng.uniform(0.01, 0.08) * _sway(rng, n, 0.4)
    return np.column_stack([route, z, yaw, pitch, roll])


def _wheeled(rng: Generator, scene: Scene, length_m: float) -> np.ndarray:
    paths = Paths(scene.plan, 0.0)
    route = _wander(rng, paths, length_m)
    if rng.random() < 0.4:
        route = paths.rounded(route)
        yaw = _heading(route)
    else:
        runs = [evenly(np.array(run)) for run in itertools.pairwise(paths.straightened(route))]
        route, yaw = np.vstack(runs), np.unwrap(np.concatenate([_heading(run) for run in runs]))
    z = np.exp(rng.uniform(np.log(0.15), np.log(1.7)))
    pitch = 0 if rng.random() < 0.4 else rng.uniform(-0.3, 0.1) * z + 0.08
    rattle = 0.003 * _sway(rng, len(route), 0.1)
    return np.column_stack([route, z + 0 * yaw, yaw, pitch + rattle, rattle[::-1]])


def _orbit(rng: Generator, scene: Scene, targets: np.ndarray, close: bool) -> np.ndarray:
    x, y, top, radius = targets[rng.integers(len(targets))]
    height = np.clip(top + rng.uniform(0.35, 0.65 if close else 1.0), 0.8, 1.8)
    paths = Paths(scene.plan, min(height - 0.3, top - 0.01))
    distance = radius + (rng.uniform(0.1, 0.5) if close else rng.uniform(0.6, 1.5))
    angles = rng.uniform(0, 2 * np.pi) + rng.choice([-1, 1]) * np.linspace(0, 2 * np.pi, 13)
    ring = np.stack([x + distance * np.cos(angles), y + distance * np.sin(angles)], axis=1)
    # Stops that fall in a wall or another room are left out.
    eyes = np.column_stack([ring, np.full(13, height)])
    above = np.array([x, y, max(height, top + 0.05)])
    blocked = cast(scene.tree, above, eyes - above).distance < 1
    ring = ring[~blocked]
    if len(ring) < 4 or np.linalg.norm(paths.spots[paths.nearest(ring[0])] - ring[0]) > 1:
        return _handheld(rng, scene, 8)
    route = paths.rounded(paths.through(ring))
    n = len(route)
    z = height + 0.04 * _sway(rng, n, 0.4)
    to = (x, y) - route
    yaw = np.unwrap(np.arctan2(to[:, 1], to[:, 0])) + 0.12 * _sway(rng, n, 0.3)
    aim_m = top if close else top * rng.uniform(0.4, 0.9)
    pitch = np.arctan2(aim_m - z, np.linalg.norm(to, axis=1)) + 0.06 * _sway(rng, n, 0.3)
    return np.column_stack([route, z, yaw, pitch, 0.04 * _sway(rng, n, 0.4)])
