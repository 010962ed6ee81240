"""The filters on the device, against OpenCV's."""

import cv2
import numpy as np
import pytest
import torch

from objectsplat_ros.core import images

radii = pytest.mark.parametrize("radius", [1, 2, 4])


@pytest.fixture(params=[(6, 10), (48, 34)], ids=str)
def image(request):
    """With ties, and values of both signs."""
    return np.random.default_rng(0).normal(size=request.param).astype(np.float32).round(1)


def assert_agrees(ours, theirs, image):
    """For each plane of a stack."""
    planes = np.stack([image, image[::-1]])
    found, expected = ours(torch.from_numpy(planes)), np.stack([theirs(each) for each in planes])
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-4, strict=True)


@radii
@pytest.mark.parametrize("name", ["erode", "dilate"])
def test_erosion_and_dilation_of_values_and_of_masks(image, name, radius):
    ours, theirs, square = getattr(images, name), getattr(cv2, name), np.ones((2 * radius + 1,) * 2)
    assert_agrees(lambda x: ours(x, radius), lambda x: theirs(x, square), image)
    mask = image > (-2 if name == "erode" else 2)
    assert_agrees(lambda x: ours(x, radius), lambda x: theirs(x.view(np.uint8), square) > 0, mask)


@radii
def test_blur_and_majority(image, radius):
    side = 2 * radius + 1
    assert_agrees(lambda x: images.blur(x, radius), lambda x: cv2.blur(x, (side, side)), image)
    assert_agrees(
        lambda x: images.majority(x, radius),
        lambda x: cv2.blur(x.astype(np.float32), (side, side)) > 0.5,
        image > 0,
    )


def test_median(image):
    assert_agrees(images.median, lambda x: cv2.medianBlur(x, 5), image)


def test_resizing(image):
    def by(factor, mode):
        return lambda x: cv2.resize(x, None, fx=factor, fy=factor, interpolation=mode)

    assert_agrees(images.halved, by(0.5, cv2.INTER_AREA), image)
    larger = [3 * side for side in image.shape]
    assert_agrees(lambda x: images.resized(x, *larger), by(3, cv2.INTER_LINEAR), image)
    assert np.array_equal(images.doubled(torch.from_numpy(image)), by(2, cv2.INTER_NEAREST)(image))
