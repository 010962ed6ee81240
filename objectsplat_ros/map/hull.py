"""Space that may hold something thin: the visual hull of what stereo's depth does not explain.

One such pixel says only that something lies somewhere on its ray. A voxel that shows in them from
most sides is where it lies.
"""

import torch

from objectsplat_ros.core.kernels import Array, Floats, Kernel, floats, groups, lanes, transform
from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.map.blocks import VOXELS, Only, ScoreLayer
from objectsplat_ros.map.memory import Memory
from objectsplat_ros.map.view_box import CREATE, VISIT, ViewBox, pixel_of, voxel_of

LAYER = "hull"
SUSPECT = 6  # the score from which a voxel is in the hull
LIMIT = 48
RESOLVED_PX = 3.0  # a voxel that looks smaller than this shows nothing thin
STEEPEST = 0.25  # from further above, a board is broad, and stereo finds it or the ground's absence
VOTE = 3.0  # of a keyframe at the range where voxels are just resolved; nearer ones have more
AGAINST = 2  # a view that shows nothing there weighs this much more


class Hull(ScoreLayer):
    def __init__(self, memory: Memory, voxel_m: float) -> None:
        super().__init__(LAYER, memory)
        self._voxel_m = voxel_m

    def integrate(self, keyframe: Keyframe, only: Only = None) -> None:
        """A depth camera adds nothing to it, but clears what stereo put there."""
        ground, far_m = keyframe.ground, keyframe.camera.fx * self._voxel_m / RESOLVED_PX
        if ground is None and self.is_empty():
            return
        box = ViewBox(keyframe, min(far_m, keyframe.far_m), self._voxel_m)
        box.mark_reached(keyframe.depth_m, CREATE if ground else VISIT)
        blocks, up = box.open(self, only), floats(keyframe.world_from_camera[2, :3])
        marked = ground.unexplained if ground else torch.zeros_like(keyframe.usable)
        view = keyframe.depth_m, marked, box.camera_from_voxel, box.lens, up, far_m
        _vote(self.pool, blocks, *view)


@Kernel
def _vote(
    pool: Array,
    blocks: Array,
    depth_m: Array,
    marked: Array,
    camera_from_voxel: Floats,
    lens: Floats,
    up: Floats,
    far_m: float,
) -> None:
    for row in groups(len(blocks)):
        scores = pool[blocks[row, 3]]
        for index in lanes(VOXELS):
            i, j, k = voxel_of(blocks, row, index)
            x, y, z = transform(camera_from_voxel, i, j, k)
            seen, v, u = pixel_of(x, y, z, lens, depth_m.shape[0], depth_m.shape[1])
            if not (seen and far_m / 40.0 < z < far_m) or z > depth_m[v, u]:
                continue
            vote = int(VOTE * min(far_m / z, 4.0))
            if not marked[v, u]:
                scores[index] = max(scores[index] - AGAINST * vote, -LIMIT)
            elif x * up[0] + y * up[1] + z * up[2] > -STEEPEST * z:
                scores[index] = min(scores[index] + vote, LIMIT)
