"""ObjectGS's one-hot id channels: surfels carry their anchor's label and blend like colour."""

import numpy as np
import torch

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.splat.anchors import Anchors, render_anchors
from objectsplat_ros.splat.rasterizer import SOLID_ALPHA

IDS_AT_ONCE = 64  # bounds memory however many objects are in view


def one_hot(labels: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """Channels [N, len(ids)] for `render`. Other labels get none, but still hide what is behind."""
    return (labels[:, None] == ids).float()


def render_ids(anchors: Anchors, camera: Pinhole, world_from_camera: np.ndarray) -> np.ndarray:
    """The label [H, W] uint32 with most weight at each pixel, 0 where no surface is."""
    labels = anchors.label
    image = labels.new_zeros(camera.height, camera.width)
    most = image.float()
    for ids in labels.unique().split(IDS_AT_ONCE) if len(anchors) else ():
        rendering = render_anchors(anchors, camera, world_from_camera, one_hot(labels, ids))
        weight, channel = rendering.extra.max(dim=2)
        weight *= rendering.alpha > SOLID_ALPHA
        image, most = torch.where(weight > most, ids[channel], image), most.maximum(weight)
    return download(image).astype(np.uint32)


def id_channels(labels: torch.Tensor, ids: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    """One-hot channels [N, E] for the ids in an image, and each pixel's channel [H, W].

    The channel is -1 where the id is 0.
    """
    present = np.union1d(ids[np.diff(ids, prepend=0) != 0], 0)
    target = upload(present.searchsorted(ids) - 1, labels.device, np.int16).long()
    return one_hot(labels, upload(present[1:], labels.device, np.int32)), target
