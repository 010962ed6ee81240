"""Three-vectors as tuples, which Numba compiles alike for the CPU and for CUDA."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

# A bare literal would promote the arithmetic round it to float64.
F: Any = np.float32
Vector = tuple[float, float, float]


@register_jitable
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@register_jitable
def along(a: Vector, b: Vector, amount: float) -> Vector:
    return a[0] + b[0] * amount, a[1] + b[1] * amount, a[2] + b[2] * amount


@register_jitable
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@register_jitable
def multiply(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@register_jitable
def scale(a: Vector, amount: float) -> Vector:
    return a[0] * amount, a[1] * amount, a[2] * amount


@register_jitable
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@register_jitable
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@register_jitable
def unit(a: Vector) -> Vector:
    return scale(a, F(1) / math.sqrt(dot(a, a) + F(1e-30)))


@register_jitable
def grey(value: float) -> Vector:
    return F(value), F(value), F(value)


@register_jitable
def load(table: np.ndarray, row: int, column: int) -> Vector:
    return table[row, column], table[row, column + 1], table[row, column + 2]


@register_jitable
def store(table: np.ndarray, row: int, column: int, value: Vector) -> None:
    table[row, column] = value[0]
    table[row, column + 1] = value[1]
    table[row, column + 2] = value[2]
