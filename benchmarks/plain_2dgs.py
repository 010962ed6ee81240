"""The baseline of the ablations: ordinary 2D Gaussian splatting, on all keyframes at once."""

import numpy as np
import torch
from scipy.spatial import cKDTree

from objectsplat_ros.core import rigid
from objectsplat_ros.depth.matching import grey_of
from objectsplat_ros.depth.tracks import CornerTracker
from objectsplat_ros.splat import losses
from objectsplat_ros.splat.anchors import facing
from objectsplat_ros.splat.rasterizer import render, solid_depth
from objectsplat_ros.splat.surfels import Surfels
from objectsplat_ros.splat.views import View

RATES = (1e-3, 1e-3, 5e-3, 0.05, 2.5e-3)  # position, rotation, log scale, opacity logit, colour
ROUNDS, GROWTH = 8, 0.3  # densifications in the first half of a run, and the share that each adds
SPLIT_FROM_M, MIN_OPACITY = 0.03, 0.05


def sparse_surfels(images, device):
    """A faint surfel on each corner that triangulates, as wide as the gap to its neighbours."""
    tracker, tracks = CornerTracker(), {}
    for image in images:
        camera, pose = image.camera, image.world_from_camera
        grey = grey_of(image.color.transpose(2, 0, 1).astype(np.float32), image.usable)
        corners = tracker.track(camera, grey, image.usable, pose)
        for number, (u, v) in zip(corners.ids, corners.pixels, strict=True):
            ray = pose[:3, :3] @ ((u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, 1)
            observation = [*pose[:3, 3], *ray / np.linalg.norm(ray), *image.color[int(v), int(u)]]
            tracks.setdefault(number, []).append(observation)
    rows = []
    for eyes, rays, colors in (np.hsplit(np.array(track), 3) for track in tracks.values()):
        if len(rays) >= 3 and rays[0] @ rays[-1] < np.cos(np.radians(1.5)):
            across = np.eye(3) - rays[:, :, None] * rays[:, None]
            point = np.linalg.solve(across.sum(0), np.einsum("nij,nj->i", across, eyes))
            sight = (point - eyes) / np.linalg.norm(point - eyes, axis=1, keepdims=True)
            if (sight * rays).sum(1).min() > np.cos(np.radians(0.5)):
                rows.append([*point, *-rays[0], *colors.mean(0) / 255])
    points, normals, colors = np.hsplit(np.array(rows), 3)
    gaps_m = cKDTree(points).query(points, 4)[0][:, 1:].mean(1, keepdims=True).clip(0.01, 0.3)
    values = (
        points,
        facing(torch.from_numpy(normals)),
        gaps_m.repeat(2, 1),
        np.full(len(points), 0.5),
        colors,
    )
    return Surfels(*(torch.as_tensor(v, dtype=torch.float32, device=device) for v in values))


def _surfels(values):
    means, quats, scales, logits, colors = values
    return Surfels(means, quats, scales.exp(), logits.sigmoid(), colors.clamp(0, 1))


def _adam(values):
    groups = [{"params": [v.requires_grad_()], "lr": r} for v, r in zip(values, RATES, strict=True)]
    return torch.optim.Adam(groups, eps=1e-15)


@torch.no_grad()
def _densified(values, pull):
    """Clone the small and split the large among those pulled hardest, and prune the faint."""
    means, quats, scales, logits, _ = values
    chosen = pull.topk(int(GROWTH * len(pull))).indices
    width_m = scales[chosen].exp().amax(1, keepdim=True)
    w, x, y, z = torch.nn.functional.normalize(quats[chosen]).T
    normal = torch.stack([2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)], 1)
    step = torch.linalg.cross(normal, torch.randn_like(normal)) * width_m * (width_m > SPLIT_FROM_M)
    scales[chosen] -= np.log(1.6) * (width_m > SPLIT_FROM_M)
    new = [value[chosen] for value in values]
    means[chosen] += step
    new[0] -= step
    kept = torch.cat([logits, new[3]]).sigmoid() > MIN_OPACITY
    return [torch.cat(pair)[kept] for pair in zip(values, new, strict=True)]


def optimised_depths(start, keyframes, iterations):
    """Fit the surfels to the colours alone, and render their depth at each keyframe."""
    torch.manual_seed(0)
    views = [View.of(keyframe, np.zeros(3)) for keyframe in keyframes]
    values = [start.means, start.quats, start.scales.log(), start.opacities.logit(1e-3)]
    values = [value.clone() for value in (*values, start.colors)]
    adam, pull = _adam(values), torch.zeros_like(start.opacities)
    every = max(1, iterations // 2 // ROUNDS)
    for done, index in enumerate(torch.randint(len(views), (iterations,)).tolist(), 1):
        view = views[index]
        image = render(_surfels(values), view.camera, view.camera_from_world)
        drawn, seen = image.color.permute(2, 0, 1), view.color.permute(2, 0, 1)
        loss = 0.8 * (drawn - seen).abs().mean() + 0.2 * (1 - losses.ssim(drawn, seen))
        if done > iterations / 4:
            solid = image.alpha.detach() > 0.5
            loss = loss + 0.05 * losses.normal(image, view, solid)
            loss = loss + 0.1 * losses.distortion(image, solid)
        adam.zero_grad()
        loss.backward()
        adam.step()
        eye = pull.new_tensor(rigid.invert(view.camera_from_world)[:3, 3])
        pull += values[0].grad.norm(dim=1) * (values[0].detach() - eye).norm(dim=1)  # on screen
        if done % every == 0 and done <= every * ROUNDS:
            values = _densified(values, pull)
            adam, pull = _adam(values), values[3].new_zeros(len(values[3]))
    with torch.no_grad():
        images = (render(_surfels(values), view.camera, view.camera_from_world) for view in views)
        return [solid_depth(image).numpy(force=True) for image in images]
