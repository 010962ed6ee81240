"""The directions of a building's walls, which many images give far better than one."""

import math

import numpy as np
import torch

from objectsplat_ros.core.transfer import upload
from objectsplat_ros.depth.prior import WALL, Shape

FADING = 0.97  # of the evidence, with each image
REACH_RAD = math.radians(20)  # about twice the prior's error; a wall further off is its own
UPRIGHT = 0.25  # the largest vertical part of a wall's normal
# How well all walls agree on the axes, from 0 to 1: where squaring begins, and where it is whole.
SQUARE = 0.4, 0.7


class WallAxes:
    """For one run. The prior turns walls towards the camera, left and right ones oppositely."""

    def __init__(self) -> None:
        self._sums: torch.Tensor | float = 0.0

    def squared(self, shape: Shape, world_from_camera: np.ndarray) -> Shape:
        """One image's shape, with the walls that lie near an axis turned onto it."""
        turn = upload(world_from_camera[:3, :3], shape.values.device, np.float32)
        x, y, z = torch.tensordot(turn, shape.normal[0], 1)
        heading, wall = torch.atan2(y, x), shape.parts[0].softmax(0)[WALL] * (z.abs() < UPRIGHT)
        # Four times the heading is the same for all four walls of a room.
        votes = torch.stack([(4 * heading).cos(), (4 * heading).sin(), torch.ones_like(z)]) * wall
        self._sums = sums = FADING * self._sums + votes.mean((1, 2))
        axis, agreement = torch.atan2(sums[1], sums[0]) / 4, sums[:2].norm() / (sums[2] + 1e-9)
        off = (heading - axis + math.pi / 4).remainder(math.pi / 2) - math.pi / 4
        pull = wall * (-((off / REACH_RAD) ** 4)).exp()
        pull *= ((agreement - SQUARE[0]) / (SQUARE[1] - SQUARE[0])).clamp(0, 1)
        heading, z = heading - pull * off, z * (1 - pull)
        level = (1 - z * z).clamp(min=0).sqrt()
        normal = torch.stack([level * heading.cos(), level * heading.sin(), z])
        return Shape(torch.cat([torch.tensordot(turn.T, normal, 1)[None], shape.values[:, 3:]], 1))
