"""The directions of a building's walls, which many images give far better than one."""

import math

import numpy as np
import torch

from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.depth.prior import WALL, Shape

FADING = 0.97  # of the evidence, with each image
REACH_RAD = math.radians(20)  # about twice the prior's error; a wall further off is its own
UPRIGHT = 0.25  # the largest vertical part of a wall's normal
# How well all walls agree on the axes, from 0 to 1: where squaring begins, and where it is whole.
SQUARE = 0.4, 0.7


class WallAxes:
    """For one run. The prior turns walls towards the camera, left and right ones oppositely."""

    def __init__(self) -> None:
        self._sums = np.zeros(3)

    def squared(self, shape: Shape, world_from_camera: np.ndarray) -> Shape:
        """One image's shape, with the walls that lie near an axis turned onto it."""
        turn = upload(world_from_camera[:3, :3], shape.values.device, np.float32)
        x, y, z = torch.tensordot(turn, shape.normal[0], 1)
        heading, wall = torch.atan2(y, x), shape.parts[0].softmax(0)[WALL] * (z.abs() < UPRIGHT)
        # Four times the heading is the same for all four walls of a room.
        votes = torch.stack([(4 * heading).cos(), (4 * heading).sin(), torch.ones_like(z)]) * wall
        self._sums = FADING * self._sums + download(votes.mean((1, 2)))
        axis, squareness = self._estimate()
        off = (heading - axis + math.pi / 4).remainder(math.pi / 2) - math.pi / 4
        pull = squareness * wall * (-((off / REACH_RAD) ** 4)).exp()
        heading, z = heading - pull * off, z * (1 - pull)
        level = (1 - z * z).clamp(min=0).sqrt()
        normal = torch.stack([level * heading.cos(), level * heading.sin(), z])
        return Shape(torch.cat([torch.tensordot(turn.T, normal, 1)[None], shape.values[:, 3:]], 1))

    def directions(self, world_from_camera: np.ndarray) -> np.ndarray:
        """[2, 3] in a camera's frame, or none unless the walls agree on them."""
        axis, squareness = self._estimate()
        cosine, sine = math.cos(axis), math.sin(axis)
        both = np.array([[cosine, sine, 0], [-sine, cosine, 0]]) @ world_from_camera[:3, :3]
        return both if squareness == 1 else both[:0]

    def _estimate(self) -> tuple[float, float]:
        """The heading of an axis, and how far to square walls to it, from 0 to 1."""
        cosine, sine, weight = self._sums
        agreement = math.hypot(cosine, sine) / (weight + 1e-9)
        return math.atan2(sine, cosine) / 4, float(np.interp(agreement, SQUARE, (0, 1)))
