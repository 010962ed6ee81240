"""Surfaces and light along one ray, for the CPU and for CUDA."""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from objectsplat_ros.synthetic.bvh import Bvh, trace
from objectsplat_ros.synthetic.vectors import (
    F,
    Vector,
    add,
    along,
    cross,
    dot,
    grey,
    load,
    multiply,
    scale,
    subtract,
    unit,
)

# Columns of a material and of a rectangular light.
COLOR, TEXTURE, TILE_M, CONTRAST, MOTTLE, GLOSS, ROUGHNESS, GLOW = 0, 3, 4, 5, 6, 7, 8, 9
CENTRE, HALF_U, HALF_V, FACING, POWER = 0, 3, 6, 9, 12
TEXELS, LEVELS, TEXEL_UNIT = 256, 9, 80
FAR_M, OFFSET_M = 1e3, 5e-4
AMBIENT = 0.22  # stands for every bounce after the second


class World(NamedTuple):
    normals: np.ndarray  # [T, 9] at the corners, in the tree's order
    material_of: np.ndarray  # [T]
    materials: np.ndarray  # [M, 10]
    lights: np.ndarray  # [L, 15]; a light that faces nowhere shines all round
    texels: np.ndarray  # [textures * pyramid, 3] uint8 factors, in 1 / TEXEL_UNIT


@register_jitable
def number(sample: int, dimension: int) -> float:
    """A Kronecker sequence: any run of samples covers the unit cube evenly."""
    steps = (6949350, 12281775, 3960563, 10833913, 5312082, 10159464, 2065369, 6021325, 13351835)
    return F((sample * steps[dimension] + 5871781) & 0xFFFFFF) * F(1 / 0x1000000)


@register_jitable
def normals_at(
    tree: Bvh, world: World, hit: int, u: float, v: float, ray: Vector
) -> tuple[Vector, Vector]:
    """The face's normal and the smooth one, both against the ray."""
    flat = unit(cross(load(tree.triangles, hit, 3), load(tree.triangles, hit, 6)))
    smooth = scale(load(world.normals, hit, 0), F(1) - u - v)
    smooth = along(along(smooth, load(world.normals, hit, 3), u), load(world.normals, hit, 6), v)
    side = F(-1) if dot(flat, ray) > F(0) else F(1)
    return scale(flat, side), scale(unit(smooth), side)


@register_jitable
def _bilinear(texels: np.ndarray, texture: int, level: int, u: float, v: float) -> Vector:
    side = TEXELS >> level
    start = texture * ((4 * TEXELS * TEXELS - 1) // 3) + 4 * (TEXELS * TEXELS - side * side) // 3
    x = (u - F(math.floor(u)) + F(1)) * F(side) - F(0.5)
    y = (v - F(math.floor(v)) + F(1)) * F(side) - F(0.5)
    column, row = int(x), int(y)
    x, y = x - F(column), y - F(row)
    total = grey(0.0)
    for k in range(4):
        i = start + ((row + (k >> 1)) & (side - 1)) * side + ((column + (k & 1)) & (side - 1))
        weight = (x if k & 1 else F(1) - x) * (y if k >> 1 else F(1) - y)
        total = along(total, (F(texels[i, 0]), F(texels[i, 1]), F(texels[i, 2])), weight)
    return scale(total, F(1 / TEXEL_UNIT))


@register_jitable
def albedo_at(world: World, material: int, point: Vector, flat: Vector, blur_m: float) -> Vector:
    """The material's pattern, projected along the nearest axis and blurred to the footprint."""
    table = world.materials
    if abs(flat[2]) > F(0.6):
        u, v = point[0], point[1]
    elif abs(flat[0]) > abs(flat[1]) * F(1.05):
        u, v = point[1], point[2]
    else:
        u, v = point[0], point[2]
    stains = _bilinear(world.texels, 0, 2, u * F(0.23) + v * F(0.11), v * F(0.23) - u * F(0.11))
    tiles = F(1) / table[material, TILE_M]
    detail = math.log(max(blur_m * tiles * F(TEXELS), F(1))) * F(1.442695)
    level = min(int(detail), LEVELS - 2)
    texture, share = int(table[material, TEXTURE]), min(detail - F(level), F(1))
    pattern = grey(-1.0)
    for k in range(2):
        texel = _bilinear(world.texels, texture, level + k, u * tiles, v * tiles)
        pattern = along(pattern, texel, share if k else F(1) - share)
    factor = along(grey(1.0), pattern, table[material, CONTRAST])
    factor = scale(factor, F(1) + (stains[0] - F(1)) * table[material, MOTTLE])
    return multiply(load(table, material, COLOR), factor)


@register_jitable
def direct(tree: Bvh, world: World, point: Vector, normal: Vector, sample: int) -> Vector:
    """Light from one lamp or window, chosen by how much it is likely to give."""
    lights = world.lights
    chosen, total, chosen_weight, pick = 0, F(0), F(1), number(sample, 0)
    for k in range(lights.shape[0]):
        to = subtract(load(lights, k, CENTRE), point)
        square = dot(to, to) + F(0.3)
        weight = lights[k, POWER + 1] / (square * (F(1) + F(0.03) * square))
        if dot(to, normal) < F(-0.3) or dot(to, load(lights, k, FACING)) > F(0):
            weight *= F(0.01)
        total += weight
        share = weight / total
        if pick < share:
            chosen, chosen_weight, pick = k, weight, pick / share
        else:
            pick = (pick - share) / (F(1.000001) - share)
    to = subtract(load(lights, chosen, CENTRE), point)
    to = along(to, load(lights, chosen, HALF_U), F(2) * number(sample, 1) - F(1))
    to = along(to, load(lights, chosen, HALF_V), F(2) * number(sample, 2) - F(1))
    toward, facing = unit(to), load(lights, chosen, FACING)
    leaving = -dot(toward, facing) if dot(facing, facing) > F(0) else F(0.35)
    arriving = dot(toward, normal)
    if min(leaving, arriving) <= F(0) or trace(tree, point, to, F(0.999), True)[0] >= 0:
        return grey(0.0)
    amount = leaving * arriving / (dot(to, to) + F(0.15)) * total / chosen_weight
    return scale(load(lights, chosen, POWER), amount)


@register_jitable
def on_sphere(first: float, second: float) -> Vector:
    z, angle = F(2) * first - F(1), F(2 * math.pi) * second
    radius = math.sqrt(max(F(1) - z * z, F(0)))
    return radius * math.cos(angle), radius * math.sin(angle), z


@register_jitable
def scatter(normal: Vector, first: float, second: float) -> Vector:
    """A cosine-distributed direction."""
    return unit(along(normal, on_sphere(first, second), F(0.999)))


@register_jitable
def incoming(
    tree: Bvh, world: World, point: Vector, ray: Vector, sample: int, mirrored: bool
) -> Vector:
    """Radiance along a ray after two bounces. Only a mirrored ray sees patterns and glow."""
    total, through = grey(0.0), grey(1.0)
    for bounce in range(2):
        hit, t, u, v = trace(tree, point, ray, F(FAR_M), False)
        if hit < 0:
            break
        flat, _ = normals_at(tree, world, hit, u, v, ray)
        point = along(along(point, ray, t), flat, F(OFFSET_M))
        material = world.material_of[hit]
        albedo = load(world.materials, material, COLOR)
        if mirrored and bounce == 0:
            albedo = albedo_at(world, material, point, flat, F(0.02))
            total = scale(albedo, world.materials[material, GLOW])
        through = multiply(through, albedo)
        light = direct(tree, world, point, flat, sample + 977 * bounce)
        # Spots beside a lamp would otherwise speckle the whole room.
        light = scale(light, F(5) / max(light[1], F(5)))
        total = add(total, multiply(through, light))
        ray = scatter(flat, number(sample, 5), number(sample, 6))
    return along(total, through, F(AMBIENT))
