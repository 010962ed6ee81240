"""Masks and embeddings for one keyframe. It holds no map, so it can run on another machine."""

import numpy as np
import torch

from objectsplat_ros.core.frames import MaskRequest, Masks, Window
from objectsplat_ros.objectgs.appearance import view_qualities
from objectsplat_ros.objectgs.association import Overlap
from objectsplat_ros.objectgs.attention import pixels_of
from objectsplat_ros.objectgs.prompting import segment_image
from objectsplat_ros.objectgs.sam import Sam
from objectsplat_ros.objectgs.siglip import ImageTower, crop
from objectsplat_ros.objectgs.visibility import resize_ids
from objectsplat_ros.settings.objects import ObjectSettings


class Segmenter:
    def __init__(self, settings: ObjectSettings, device: torch.device) -> None:
        self._settings = settings
        self._sam = Sam(settings.mask_model, settings.mask_px, device)
        self._tower = ImageTower(settings.name_model, device) if settings.naming else None

    def segment(self, request: MaskRequest) -> Masks:
        color, known_ids = (
            image[pixels_of(request.window, image.shape)]
            for image in (request.color, request.known_ids)
        )
        part = segment_image(self._sam, color, known_ids, self._settings.prompts)
        numbers = _within_whole_view(part, request.window)
        chosen = _worth_embedding(numbers, request)[: self._settings.crops]
        if self._tower is None or not chosen:
            return Masks(request.stamp_ns, numbers)
        vectors = self._tower.embed([crop(request.color, numbers == number) for number in chosen])
        return Masks(request.stamp_ns, numbers, embeddings=dict(zip(chosen, vectors, strict=True)))


def _within_whole_view(part: np.ndarray, window: Window) -> np.ndarray:
    side_px = round(len(part) / (window[2] - window[0]))
    numbers = np.zeros((side_px, side_px), np.int32)
    pixels = pixels_of(window, numbers.shape)
    numbers[pixels] = resize_ids(part, *numbers[pixels].shape[::-1])
    return numbers


def _worth_embedding(numbers: np.ndarray, request: MaskRequest) -> list[int]:
    """The masks of the ids that the map asks for, then new things that are wholly in view."""
    known = resize_ids(request.known_ids, *numbers.shape[::-1])
    sizes = np.bincount(numbers.ravel())
    overlap = Overlap.of(numbers.ravel(), known.ravel(), len(sizes))
    iou = overlap.counts / (sizes[:, None] + overlap.counts.sum(axis=0) - overlap.counts)
    iou[0] = 0
    fitting = {int(overlap.ids[k]): int(m) for m, k in zip(*np.nonzero(iou > 0.5), strict=True)}
    wanted = [fitting[i] for i in request.wanted_embeddings if i in fitting]
    unknown = overlap.counts.sum(axis=1) < 0.3 * sizes
    part = numbers[pixels_of(request.window, numbers.shape)]
    unknown[part[[1, -2]]] = unknown[part[:, [1, -2]]] = False
    qualities = view_qualities(numbers)
    new = [number for number in qualities if unknown[number]]
    return wanted + sorted(new, key=lambda number: -qualities[number])
