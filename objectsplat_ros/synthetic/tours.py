"""Fixed routes through fixed scenes: the demo's room, and a building to walk round."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.synthetic import materials, motion
from objectsplat_ros.synthetic.building import lay_out
from objectsplat_ros.synthetic.furnishing import Furnisher
from objectsplat_ros.synthetic.paths import Paths
from objectsplat_ros.synthetic.render import Exposure, render
from objectsplat_ros.synthetic.scene import Scene

CAMERA = Pinhole(320, 240, 205.0, 205.0, 159.5, 119.5)
DEMO_KEYFRAMES = 40
REVISITED_KEYFRAMES = 12
_DEMO_SEED = 197  # chosen for its looks: a living room with a brick wall


@dataclass(frozen=True)
class Tour:
    scene: Scene
    camera: Pinhole
    world_from_camera: np.ndarray  # [N, 4, 4], spaced like keyframes; the floor is at z = 0

    def views(self, samples: int = 1) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Colour, depth and instance ids for each pose, rendered as they are asked for."""
        exposure = Exposure(np.random.default_rng(4))
        for radiance, *truth in render(self.scene, self.camera, self.world_from_camera, samples):
            yield exposure.develop(radiance), truth[0], truth[1]


def demo_room(camera: Pinhole = CAMERA) -> Tour:
    """Once round a furnished room, looking across it."""
    rng = np.random.default_rng(_DEMO_SEED)
    builder, (room,) = lay_out(rng, np.array([5.2]), np.array([4.4]))
    angles = np.linspace(0, 2 * np.pi, DEMO_KEYFRAMES, endpoint=False)
    ring = (room.low + room.high)[:2] / 2 + np.stack([np.cos(angles), np.sin(angles)], 1) * (
        1.2,
        0.9,
    )
    builder.plan.aisles[:] = 0
    for start, end in zip(ring, np.roll(ring, 1, axis=0), strict=True):
        builder.plan.keep_clear(start, end, width_m=0.4)
    Furnisher(builder, rng).furnish(room, fullness=1.4)
    height, pitch = 1.5 + 0.08 * np.sin(3 * angles), -0.4 + 0.1 * np.sin(4 * angles)
    track = np.column_stack([ring, height, angles + np.pi - 0.25, pitch, 0 * angles])
    poses = motion.poses_at(track, angles, angles)
    return Tour(builder.finish(materials.texels(rng)), camera, poses)


def building_loop(seed: int = 0, rooms: tuple[int, int] = (4, 3), camera: Pinhole = CAMERA) -> Tour:
    """Through every outer room of a grid of at least 2 x 2, and on over the first keyframes again.

    The last `REVISITED_KEYFRAMES` poses repeat the first ones.
    """
    rng, (columns, rows) = np.random.default_rng(seed), rooms
    builder, laid = lay_out(rng, rng.uniform(5.8, 7, columns), rng.uniform(5.8, 7, rows))
    furnisher = Furnisher(builder, rng)
    for room in laid:
        furnisher.furnish(room, fullness=0.9)
    scene = builder.finish(materials.texels(rng))
    hubs = scene.hubs.reshape(rows, columns, 2)
    stops = np.vstack([hubs[0, :-1], hubs[:-1, -1], hubs[-1, :0:-1], hubs[::-1, 0]])
    paths = Paths(scene.plan, 0.0)
    track = motion.carried(rng, scene, paths.rounded(paths.through(stops)))
    gap = track[0] - track[-1]
    gap[3] = (gap[3] + np.pi) % (2 * np.pi) - np.pi
    track = np.vstack([track, track[-1] + gap])
    progress = motion.keyframes_along(track, step_m=0.16, step_rad=np.radians(10))
    wanted = np.linspace(0, progress[-1], int(progress[-1]), endpoint=False)
    wanted = np.append(wanted, wanted[:REVISITED_KEYFRAMES])
    return Tour(scene, camera, motion.poses_at(track, progress, wanted))
