"""Keyframes and anchors that are made by hand, for tests of single stages."""

from dataclasses import replace

import numpy as np
import torch

from objectsplat_ros.core.keyframe import PosedImage, from_sensor, with_depth
from objectsplat_ros.core.points import FEATURES, Points
from objectsplat_ros.core.tiles import TILE, as_tiles, cell_keys
from objectsplat_ros.core.transfer import CPU, download, upload
from objectsplat_ros.map import records
from objectsplat_ros.splat.anchors import Anchors, seed

VOXEL_M = 0.04


def keyframe_of(camera, pose, color, depth_m, sigma_m=0.005, usable=True, number=0, sensor=True):
    """`sigma_m` and `usable` are images or single values."""
    usable, sigma_m = (np.broadcast_to(each, depth_m.shape) for each in (usable, sigma_m))
    image = PosedImage(number, 0, camera, pose, pose, color, usable, depth_m)
    given = from_sensor(image, 0.0, CPU)
    images = given.color, given.usable, given.depth_m, upload(sigma_m, CPU, np.float32)
    return replace(with_depth(image, *images), from_sensor=sensor)


def seeds(positions, normals=(0, 0, 1), colors=0.0, voxel_m=VOXEL_M):
    cells, features = np.floor(positions / voxel_m), np.zeros((len(positions), FEATURES))
    features[:, :3] = positions / voxel_m - cells - 0.5
    features[:, 3:6], features[:, 6:9] = normals, colors
    return seed(Points(upload(cells, CPU, np.int32), upload(features, CPU, np.float32), voxel_m))


def records_of(anchors):
    return records.to_page(download(anchors.table), anchors.voxel_m)["anchors"]


def put(store, anchors):
    """Into an AnchorStore, in place of those in the same cells. Of twins, the last counts."""
    tiles = sorted(set(as_tiles(download(anchors.cell) // TILE)))
    both = Anchors.joined([store.gather(tiles), anchors])
    stays = torch.zeros(len(both), dtype=torch.bool)
    stays[len(both) - 1 - np.unique(download(cell_keys(both.cell))[::-1], return_index=True)[1]] = 1
    store.replace(tiles, both, stays, torch.arange(len(both)) >= len(both) - len(anchors))
