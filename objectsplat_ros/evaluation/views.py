"""Renders a result at frames that it was not made from, to score and to show."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from objectsplat_ros.evaluation.image_metrics import mean_ious, psnr
from objectsplat_ros.evaluation.model import Model
from objectsplat_ros.evaluation.pictures import strip
from objectsplat_ros.evaluation.recording import Photo, read_photos
from objectsplat_ros.evaluation.reference import seen
from objectsplat_ros.evaluation.result import Record, Result
from objectsplat_ros.saving import load
from objectsplat_ros.scene_map import SceneMap
from objectsplat_ros.settings.tree import Settings

MAX_VIEWS = 40
HELD_OUT = "keyframes held out of the map"
BETWEEN = "frames between keyframes"
UNKNOWN = "frames that the map may have been made from, so they are not scored"


@dataclass(frozen=True)
class Views:
    kind: str
    count: int
    scores: dict[str, float]
    strips: list[dict[str, bytes]]  # for a few views, a JPEG by its title


def compare_views(
    bag: Path, settings: Settings, result: Result, reference: Model | None, pictures: int
) -> Views:
    """`settings.input` is from `find_truth`."""
    saved = load(result.map_file, settings) if result.map_file else None
    kind, eligible, among = _unseen(result.record, saved, settings.input.time_offset_s)
    photos = read_photos(bag, settings, eligible, among, MAX_VIEWS) if among > 0 else []
    if not photos:
        kind, photos = UNKNOWN, read_photos(bag, settings, lambda _: True, None, pictures)
    shown = set(np.linspace(0, len(photos), 2 * pictures + 1)[1::2].astype(int).tolist())
    scores, strips = defaultdict(list), []
    for index, photo in enumerate(photos):
        if reference is not None and len(reference.triangles):
            photo = replace(photo, view=seen(reference, photo.view))
        view = photo.view
        color, _, ids = (saved or result.mesh).render(view.camera, view.map_from_camera)
        if kind != UNKNOWN:
            for name, value in _score(photo, color, ids).items():
                scores[name].append(value)
        if index in shown:
            depth_m = result.mesh.render(view.camera, view.map_from_camera)[1]  # as it is scored
            strips.append(strip(photo, color, depth_m, ids))
    means = {name: float(np.mean(values)) for name, values in scores.items()}
    return Views(kind, len(photos), means, strips)


def _unseen(
    record: Record, saved: SceneMap | None, offset_s: float
) -> tuple[str, Callable[[int], bool], int]:
    """Which frames the map has certainly not seen, and how many they are."""
    if record.settings.get("input.time_offset_s") == offset_s:  # or else stamps do not compare
        if record.held_out_ns:
            return HELD_OUT, record.held_out_ns.__contains__, len(record.held_out_ns)
        # A map that has been thinned or resumed does not list exactly this run's keyframes.
        if saved and len(saved.keyframes.entries) == record.keyframes:
            stamps_ns = {entry.stamp_ns for entry in saved.keyframes.entries.values()}
            return BETWEEN, lambda at_ns: at_ns not in stamps_ns, record.images - record.keyframes
    return UNKNOWN, lambda _: False, 0


def _score(photo: Photo, color: np.ndarray, ids: np.ndarray) -> dict[str, float]:
    scores = {"psnr_db": psnr(color, photo.color, photo.valid)}
    if photo.view.numbers is not None:
        true_ids = photo.view.numbers * photo.valid
        scores["miou_2d"], scores["boundary_iou"] = mean_ious([(ids, true_ids)])
    return {name: value for name, value in scores.items() if not np.isnan(value)}
