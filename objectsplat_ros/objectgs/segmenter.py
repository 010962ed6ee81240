"""Masks and embeddings for one keyframe. It holds no map, so it can run on another machine."""

import numpy as np
import torch
from scipy.special import expit

from objectsplat_ros.core.frames import Detection, MaskRequest, Masks, Window
from objectsplat_ros.objectgs.appearance import view_qualities
from objectsplat_ros.objectgs.association import Overlap
from objectsplat_ros.objectgs.attention import pixels_of
from objectsplat_ros.objectgs.owl import Detector, logits
from objectsplat_ros.objectgs.prompting import segment_rest
from objectsplat_ros.objectgs.sam import Sam
from objectsplat_ros.objectgs.siglip import ImageTower, crop
from objectsplat_ros.objectgs.things import SURE, nearest_boxes, outline
from objectsplat_ros.objectgs.visibility import resize_ids
from objectsplat_ros.objectgs.vocabulary import Vocabulary
from objectsplat_ros.settings.objects import ObjectSettings


class Segmenter:
    def __init__(self, settings: ObjectSettings, device: torch.device) -> None:
        self._settings = settings
        self._sam = Sam(settings.mask_model, settings.mask_px, device)
        self._detector = Detector(settings.box_model, device)
        self._tower = ImageTower(settings.name_model, device) if settings.naming else None
        vocabulary = Vocabulary(settings)
        self._names, self._texts = np.array(vocabulary.names), vocabulary.boxes.table

    def segment(self, request: MaskRequest) -> Masks:
        color, known_ids = (
            image[pixels_of(request.window, image.shape)]
            for image in (request.color, request.known_ids)
        )
        part, detections = self._instances(color, known_ids)
        numbers = _within_whole_view(part, request.window)
        chosen = _worth_embedding(numbers, detections, request)[: self._settings.crops]
        embeddings = {}
        if self._tower and chosen:
            crops = [crop(request.color, numbers == number) for number in chosen]
            embeddings = dict(zip(chosen, self._tower.embed(crops), strict=True))
        return Masks(request.stamp_ns, numbers, embeddings=embeddings, detections=detections)

    def _instances(
        self, color: np.ndarray, known_ids: np.ndarray
    ) -> tuple[np.ndarray, dict[int, Detection]]:
        """Boxes prompt SAM first, and points find the rest. Points get a third of the budget."""
        sam, budget = self._sam, self._settings.prompts
        features, (boxes, descriptors) = sam.encode(color), self._detector.detect(color)
        odds = logits(descriptors, self._texts)
        scores, names = expit(odds.max(axis=1)), self._names[odds.argmax(axis=1)]
        things = outline(sam, features, color, boxes, scores, names, budget - budget // 3)
        numbers = segment_rest(sam, features, things.logits, color, known_ids, budget // 3)
        detected = [Detection(float(scores[box]), descriptors[box]) for box in things.boxes]
        nearest = nearest_boxes(numbers, boxes)[len(detected) :]
        detections = dict(enumerate(detected + [Detection(0, descriptors[b]) for b in nearest], 1))
        return numbers, {n: detections[n] for n in np.unique(numbers[numbers > 0]).tolist()}


def _within_whole_view(part: np.ndarray, window: Window) -> np.ndarray:
    side_px = round(len(part) / (window[2] - window[0]))
    numbers = np.zeros((side_px, side_px), np.int32)
    pixels = pixels_of(window, numbers.shape)
    numbers[pixels] = resize_ids(part, *numbers[pixels].shape[::-1])
    return numbers


def _worth_embedding(
    numbers: np.ndarray, detections: dict[int, Detection], request: MaskRequest
) -> list[int]:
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
    new = [number for number in qualities if unknown[number] and detections[number].score > SURE]
    return wanted + sorted(new, key=lambda number: -qualities[number])
