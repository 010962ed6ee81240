"""ObjectGS's one-hot id channels: surfels carry their anchor's label and blend like colour."""

import numpy as np
import torch

from objectsplat_ros.core import rigid
from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.map.surfel_store import select
from objectsplat_ros.splat.anchors import render_anchors
from objectsplat_ros.splat.footprint import EDGE_SIGMAS
from objectsplat_ros.splat.rasterizer import SOLID_ALPHA

IDS_AT_ONCE = 64  # bounds memory however many objects are in view


def one_hot(labels: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Channels [N, len(ids)] for `render`. Other labels get none, but still hide what is behind."""
    return (labels[:, None] == ids).astype(np.float32)


def render_ids(
    anchors: np.ndarray,
    camera: Pinhole,
    world_from_camera: np.ndarray,
    device: torch.device,
    only: np.ndarray | None = None,
) -> np.ndarray:
    """The label [H, W] uint32 with most weight at each pixel, 0 where no surface is.

    With `only`, every other label counts as 0.
    """
    anchors = select(anchors, in_view(anchors, camera, world_from_camera))
    labels = anchors["label"]
    if only is not None:
        labels = labels * np.isin(labels, only)
    present = np.unique(labels)
    image = np.zeros((camera.height, camera.width), np.uint32)
    most = np.zeros(image.shape, np.float32)
    for first in range(0, len(present), IDS_AT_ONCE):
        ids = present[first : first + IDS_AT_ONCE]
        rendering = render_anchors(anchors, camera, world_from_camera, device, one_hot(labels, ids))
        weight, channel = rendering.extra.max(dim=2)
        weights = (weight * (rendering.alpha > SOLID_ALPHA)).numpy(force=True)
        image = np.where(weights > most, ids[channel.numpy(force=True)], image)
        most = np.maximum(most, weights)
    return image


def in_view(anchors: np.ndarray, camera: Pinhole, world_from_camera: np.ndarray) -> np.ndarray:
    """Which anchors can reach into the image, hidden or not."""
    x, y, z = rigid.apply(rigid.invert(world_from_camera), anchors["position"]).T
    reach = EDGE_SIGMAS * np.maximum(*anchors["scale_m"].T)
    seen = z > 0
    axes = (x, camera.fx, camera.cx, camera.width), (y, camera.fy, camera.cy, camera.height)
    for along, focal, principal, size in axes:
        low, high = (-3 - principal) / focal, (size + 2 - principal) / focal
        seen &= along - low * z > -reach * np.hypot(1, low)
        seen &= along - high * z < reach * np.hypot(1, high)
    return seen


def id_channels(labels: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One-hot channels [N, E] for the ids in an image, and each pixel's channel [H, W].

    The channel is -1 where the id is 0 or is on no anchor.
    """
    shared = np.intersect1d(ids, labels[labels != 0])
    return one_hot(labels, shared), np.where(np.isin(ids, shared), shared.searchsorted(ids), -1)
