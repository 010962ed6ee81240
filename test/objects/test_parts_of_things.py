"""Which of the detector's boxes are things of their own, with the real SAM on a drawing."""

import numpy as np
import pytest
import torch

from objectsplat_ros.objectgs.sam import Sam
from objectsplat_ros.objectgs.things import outline
from objectsplat_ros.settings.objects import ObjectSettings

BLUE, YELLOW = (40, 60, 170), (230, 200, 40)
BOXES = np.array([[40, 60, 216, 200], [100, 100, 150, 150]])


@pytest.fixture(scope="module")
def sam():
    return Sam(ObjectSettings().mask_model, 448, torch.device("cpu"))


@pytest.mark.parametrize(
    ("whole", "inner", "color", "is_part"),
    [
        ("bookcase", "shelf", YELLOW, True),
        ("bookcase", "vase", YELLOW, False),
        ("sofa", "pillow", BLUE, True),
        ("sofa", "pillow", YELLOW, False),
        ("table", "mug", BLUE, False),
    ],
)
def test_a_part_is_of_the_same_kind_or_the_same_upholstery(sam, whole, inner, color, is_part):
    picture = np.full((256, 256, 3), 220, np.uint8)
    picture[60:200, 40:216] = BLUE
    picture[99:151, 99:151], picture[100:150, 100:150] = 0, color
    things = outline(
        sam,
        sam.encode(picture),
        picture,
        BOXES / 256,
        np.array([0.5, 0.3]),
        np.array([whole, inner]),
        8,
    )
    assert things.boxes.tolist() == ([0] if is_part else [0, 1])
