"""PyTorch stand-ins for gsplat's compiled operations, with the same demands on their inputs."""

import math

import torch

from objectsplat_ros.splat.reference import blend_weights

COMPILED_CHANNELS = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 512, 513)
SHARED_MEMORY_BYTES = 48 * 1024


def intersect_tile(means2d, radii, depths, images, surfels, count, tile, columns, rows, sort, _):
    assert images is None and surfels is None and count == 1 and sort
    assert radii.dtype == torch.int32 and means2d.dtype == depths.dtype == torch.float32
    pairs = []
    for i in (radii[0] > 0).all(1).nonzero().flatten().tolist():
        (x, y), (rx, ry) = (means2d[0, i] / tile).tolist(), (radii[0, i] / tile).tolist()
        bits = int(depths[0, i].view(torch.int32))
        for row in range(max(math.floor(y - ry), 0), min(math.ceil(y + ry), rows)):
            for column in range(max(math.floor(x - rx), 0), min(math.ceil(x + rx), columns)):
                pairs.append(((row * columns + column) << 32 | bits, i))
    keys, listed = torch.tensor(sorted(pairs), dtype=torch.int64).view(-1, 2).T
    return None, keys, listed.int()


def intersect_offset(keys, count, columns, rows):
    starts = torch.searchsorted(keys >> 32, torch.arange(rows * columns))
    return starts.int().view(count, rows, columns)


def _composite(
    means2d, transforms, colors, opacities, normals, width, height, tile, starts, listed
):
    channels = colors.shape[-1]
    assert channels in COMPILED_CHANNELS
    assert all(t.dtype == torch.float32 for t in (means2d, transforms, colors, opacities, normals))
    image = torch.zeros(1, height, width, channels + 6)
    for number, members in enumerate(listed.long().tensor_split(starts.flatten()[1:].tolist())):
        if len(members) == 0:
            continue
        top, left = (tile * index for index in divmod(number, starts.shape[-1]))
        y = torch.arange(top, min(top + tile, height))[:, None, None, None] + 0.5
        x = torch.arange(left, min(left + tile, width))[None, :, None, None] + 0.5
        first, second, third = transforms[0, members].unbind(1)
        u, v, scale = torch.linalg.cross(x * third - first, y * third - second).unbind(3)
        dx, dy = means2d[0, members, 0] - x[..., 0], means2d[0, members, 1] - y[..., 0]
        on_plane = (u * u + v * v) / (scale * scale).clamp(min=1e-12)
        squared = torch.minimum(on_plane, 2 * (dx * dx + dy * dy))
        last = colors[0, members, -1]
        weights, distortion, median = blend_weights(squared, opacities[0, members], last)
        alpha = weights.sum(2)
        singles = torch.stack([alpha, distortion, last[median] * (alpha > 0)], dim=2)
        blends = weights @ colors[0, members], weights @ normals[0, members]
        image[0, top : top + tile, left : left + tile] = torch.cat([*blends, singles], dim=2)
    color, normal, alpha, distortion, median = image.split([channels, 3, 1, 1, 1], dim=3)
    return [part.contiguous() for part in (color, alpha, normal, distortion, median)]


def rasterize_to_pixels_2dgs_fwd(*arguments):
    assert arguments[5:7] == (None, None)  # backgrounds and masks
    return *_composite(*arguments[:5], *arguments[7:]), None, None


def rasterize_to_pixels_2dgs_bwd(*arguments):
    densify, layout, upstream = arguments[5], arguments[8:13], arguments[17:22]
    assert densify.shape == arguments[0].shape
    assert layout[2] ** 2 * (64 + 4 * arguments[2].shape[-1]) <= SHARED_MEMORY_BYTES
    leaves = [value.detach().requires_grad_() for value in arguments[:5]]
    gradients = [torch.zeros_like(leaf) for leaf in leaves]
    if len(layout[4]):
        with torch.enable_grad():
            gradients = torch.autograd.grad(_composite(*leaves, *layout), leaves, upstream)
    return None, *gradients, torch.zeros_like(densify)
