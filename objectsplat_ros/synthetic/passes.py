"""What one pixel does in each pass: gather light, smooth it, and put the surfaces under it.

Neighbouring pixels take different parts of one fixed sample set, and the smoothing box spans
exactly that set. So the error that is left is smooth, and the same from every viewpoint.
"""

import math

import numpy as np
from numba.extending import register_jitable

from objectsplat_ros.synthetic.bvh import Bvh, trace
from objectsplat_ros.synthetic.shading import (
    FAR_M,
    GLOSS,
    GLOW,
    OFFSET_M,
    ROUGHNESS,
    World,
    albedo_at,
    direct,
    incoming,
    normals_at,
    number,
    on_sphere,
    scatter,
)
from objectsplat_ros.synthetic.vectors import (
    F,
    Vector,
    add,
    along,
    dot,
    grey,
    load,
    multiply,
    scale,
    store,
    subtract,
    unit,
)

POINT, NORMAL, DEPTH = 0, 3, 6  # columns of `seen`
DIRECT, BOUNCED, MIRRORED = 0, 3, 6  # columns of `light`
# (column, radius, stride), in pairs: there and back between two buffers.
SMOOTHING = (
    ((DIRECT, 2, 1), (DIRECT, 1, 1)),
    ((BOUNCED, 1, 1), (BOUNCED, 2, 3)),
    ((MIRRORED, 2, 1), (MIRRORED, 1, 1)),
)


@register_jitable
def _ray(views: np.ndarray, view: int, x: float, y: float) -> Vector:
    """A row of `views` holds the eye, the ray of pixel (0, 0), and its steps in x and y."""
    return along(along(load(views, view, 3), load(views, view, 6), x), load(views, view, 9), y)


@register_jitable
def gather(
    i: int,
    width: int,
    height: int,
    tree: Bvh,
    world: World,
    views: np.ndarray,
    samples: int,
    seen: np.ndarray,
    hits: np.ndarray,
    light: np.ndarray,
) -> None:
    x, y, view = i % width, i // width % height, i // (width * height)
    eye, ray = load(views, view, 0), _ray(views, view, F(x), F(y))
    hit, depth, u, v = trace(tree, eye, ray, F(FAR_M), False)
    point, normal = along(eye, ray, depth), grey(0.0)
    lit, bounced, mirrored = grey(0.0), grey(0.0), grey(0.0)
    if hit >= 0:
        flat, normal = normals_at(tree, world, hit, u, v, ray)
        point, ray = along(point, flat, F(OFFSET_M)), unit(ray)
        for k in range(2 * samples):
            sample = (y % 5 * 5 + x % 5) * 2 * samples + k
            lit = along(lit, direct(tree, world, point, normal, sample), F(0.5) / F(samples))
        material = world.material_of[hit]
        glossy = world.materials[material, GLOSS] > F(0)
        for k in range(2 * samples if glossy else samples):
            if k < samples:
                sample = (y % 15 * 15 + x % 15) * samples + k
                out = scatter(normal, number(sample, 3), number(sample, 4))
            else:
                sample = (y % 5 * 5 + x % 5) * samples + k
                spread = on_sphere(number(sample, 7), number(sample, 8))
                out = along(ray, normal, F(-2) * dot(ray, normal))
                out = unit(along(out, spread, world.materials[material, ROUGHNESS]))
            out = along(out, flat, F(-2) * min(dot(out, flat), F(0)))
            found = scale(
                incoming(tree, world, point, out, sample, k >= samples), F(1) / F(samples)
            )
            if k < samples:
                bounced = add(bounced, found)
            else:
                mirrored = add(mirrored, found)
    hits[i] = hit
    seen[i, DEPTH] = depth if hit >= 0 else F(0)
    store(seen, i, POINT, point)
    store(seen, i, NORMAL, normal)
    store(light, i, DIRECT, lit)
    store(light, i, BOUNCED, bounced)
    store(light, i, MIRRORED, mirrored)


@register_jitable
def _likeness(seen: np.ndarray, other: int, point: Vector, normal: Vector, depth: float) -> float:
    apart = abs(dot(subtract(load(seen, other, POINT), point), normal))
    aligned = max(F(4) * dot(load(seen, other, NORMAL), normal) - F(3), F(0))
    return aligned * max(F(1) - apart / (F(0.015) + F(0.01) * depth), F(0))


@register_jitable
def smooth(
    i: int,
    width: int,
    height: int,
    column: int,
    radius: int,
    stride: int,
    seen: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
) -> None:
    x, y = i % width, i // width % height
    point, normal, depth = load(seen, i, POINT), load(seen, i, NORMAL), seen[i, DEPTH]
    # At the border the box slides inward, so that it still spans every sample.
    reach = radius * stride
    left = max(min(x - reach, width - 1 - 2 * reach), 0)
    top = max(min(y - reach, height - 1 - 2 * reach), 0)
    total, weights = scale(load(source, i, column), F(1e-3)), F(1e-3)
    for row in range(2 * radius + 1):
        for k in range(2 * radius + 1):
            dx = min(left + k * stride, width - 1) - x
            other = i + (min(top + row * stride, height - 1) - y) * width + dx
            weight = _likeness(seen, other, point, normal, depth)
            total, weights = along(total, load(source, other, column), weight), weights + weight
    store(target, i, column, scale(total, F(1) / weights))


@register_jitable
def compose(
    i: int,
    width: int,
    height: int,
    tree: Bvh,
    world: World,
    views: np.ndarray,
    seen: np.ndarray,
    light: np.ndarray,
    radiance: np.ndarray,
    depth_m: np.ndarray,
) -> None:
    """Four rays on a rotated grid, each lit like the nearby pixel that shares its surface."""
    x, y, view = i % width, i // width % height, i // (width * height)
    eye, pixel = load(views, view, 0), math.sqrt(dot(load(views, view, 6), load(views, view, 6)))
    total, dx, dy = grey(0.0), F(0.14), F(0.42)
    for _ in range(4):
        dx, dy = -dy, dx
        ray = _ray(views, view, F(x) + dx, F(y) + dy)
        hit, depth, u, v = trace(tree, eye, ray, F(FAR_M), False)
        if hit < 0:
            continue
        flat, normal = normals_at(tree, world, hit, u, v, ray)
        point, cosine = along(eye, ray, depth), min(abs(dot(unit(ray), normal)), F(1))
        like, best = i, _likeness(seen, i, point, normal, depth) + F(0.2)
        if best < F(0.9):
            for row in range(max(y - 1, 0), min(y + 2, height)):
                for column in range(max(x - 1, 0), min(x + 2, width)):
                    other = i + (row - y) * width + column - x
                    likeness = _likeness(seen, other, point, normal, depth)
                    if likeness > best:
                        like, best = other, likeness
        material = world.material_of[hit]
        blur_m = F(0.7) * depth * pixel / math.sqrt(max(cosine, F(0.03)))
        lit = add(load(light, like, DIRECT), load(light, like, BOUNCED))
        lit = add(lit, grey(world.materials[material, GLOW]))
        color = multiply(albedo_at(world, material, point, flat, blur_m), lit)
        gloss, grazing = world.materials[material, GLOSS], F(1) - cosine
        grazing = grazing * grazing * grazing * grazing * grazing
        fresnel = gloss + (min(F(18) * gloss, F(0.95)) - gloss) * grazing
        color = along(color, subtract(load(light, like, MIRRORED), color), fresnel)
        # Averaged under a square root: a lamp's edge would otherwise stay jagged.
        for_mean = (
            math.sqrt(max(color[0], F(0))),
            math.sqrt(max(color[1], F(0))),
            math.sqrt(max(color[2], F(0))),
        )
        total = along(total, for_mean, F(0.25))
    store(radiance, i, 0, multiply(total, total))
    depth_m[i] = seen[i, DEPTH]
