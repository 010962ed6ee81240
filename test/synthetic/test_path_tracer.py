import os
import subprocess
import sys

import numpy as np
import pytest
from support.scenes import look_at

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.synthetic import materials
from objectsplat_ros.synthetic.materials import Material
from objectsplat_ros.synthetic.render import render
from objectsplat_ros.synthetic.scene import Builder
from objectsplat_ros.synthetic.sequence import generate
from objectsplat_ros.synthetic.shapes import Piece

CAMERA = Pinhole(31, 31, 300, 300, 15, 15)
GREY, BLACK = Material(0.5, 0.5, 0.5), Material(0, 0, 0)


def radiance(floor, *pieces, eye=(-1, 0, 0.5)):
    """Of the floor at the origin, 2 m under a small light."""
    builder = Builder((1, 1))
    builder.hubs.append(np.zeros(3))
    builder.light((0, 0, 2), (0.1, 0, 0), (0, 0.1, 0), (0, 0, -1), (40, 40, 40))
    for piece in (Piece("floor").block(20, 20, -1, 0, floor), *pieces):
        builder.add(piece)
    scene = builder.finish(materials.texels(np.random.default_rng(0)))
    ((image, _, _),) = render(scene, CAMERA, look_at(eye, (0, 0, 0))[None], samples=4)
    return image[15, 15]


def test_light_falls_with_the_square_of_distance_and_casts_shadows():
    shade = Piece("shade").block(0.6, 0.6, 1, 1.1, BLACK)
    assert radiance(GREY) - radiance(GREY, shade) == pytest.approx(0.5 * 40 / 2**2, rel=0.06)
    assert radiance(GREY, shade).max() < 0.05 * radiance(GREY).min()


def test_a_wall_bleeds_its_colour_onto_the_floor():
    wall = Piece("wall").box((0.4, -3, 0), (0.5, 3, 3), Material(0.9, 0, 0))
    red, green, _ = radiance(GREY, wall) - radiance(GREY)
    assert red > 0.2 and abs(green) < 0.1 * red


def test_gloss_mirrors_a_lamp_and_most_at_grazing_angles():
    lamp = Piece("lamp").box((5, -5, 0), (6, 5, 20), Material(0.01, 0.01, 0.01, glow=100))
    glossy = BLACK._replace(gloss=0.04)
    assert radiance(BLACK, lamp).max() == 0
    assert radiance(glossy, lamp, eye=(-1, 0, 2)) == pytest.approx(0.04, rel=0.1)
    assert radiance(glossy, lamp, eye=(-3, 0, 0.3)).min() > 0.3


def test_the_cuda_launches_give_the_cpu_image_in_the_simulator(tmp_path):
    script = (
        "import sys, numpy\n"
        "from objectsplat_ros.synthetic import kernels_cuda, sequence\n"
        "kernels_cuda.PIXELS_AT_ONCE = 48\n"
        "made = sequence.generate(3, 3, (6, 4), samples=1, device='cuda')\n"
        "numpy.savez(sys.argv[1], color=made.color, depth_m=made.depth_m, ids=made.ids)\n"
    )
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "out"], env=environment, check=True)

    simulated, expected = np.load(tmp_path / "out.npz"), generate(3, 3, (6, 4), samples=1)
    assert np.array_equal(simulated["ids"], expected.ids)
    assert np.allclose(simulated["depth_m"], expected.depth_m, atol=1e-4)
    assert np.abs(simulated["color"].astype(int) - expected.color).mean() < 1
