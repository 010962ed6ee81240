"""What one bag's maps are scored against: its own depth and masks, or a mesh or cloud."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from objectsplat_ros.errors import UserError
from objectsplat_ros.evaluation.model import LABEL_NAMES, Model
from objectsplat_ros.evaluation.recording import read_views
from objectsplat_ros.evaluation.thinning import Thinner
from objectsplat_ros.evaluation.truth import NEAR_M, TrueView, Truth, prepare_truth
from objectsplat_ros.settings.tree import Settings


@dataclass(frozen=True)
class Reference:
    truth: Truth | None  # None for a bag without depth
    route: np.ndarray  # [N, 3] the camera's positions
    description: dict[str, object]
    warnings: list[str]


def load_reference(
    bag: Path, settings: Settings, model: Model | None, most: int, stable_ids: bool, far_m: float
) -> Reference:
    """`settings.input` is from `find_truth`."""
    views, warnings = read_views(bag, settings, most)
    if not views:
        lacking = "a pose and depth" if settings.input.depth_topic else "a pose"
        raise UserError(f"No image in {bag} has {lacking}. Run `objectsplat doctor` on it.")
    labelled = model is not None and bool(model.labels.any())
    surface, instances = settings.input.depth_topic, settings.input.masks_topic
    truth = None
    if model is None:
        truth = prepare_truth(views, stable_ids, far_m) if surface else None
    elif len(model.triangles):
        surface = "the reference mesh"
        truth = prepare_truth([seen(model, view) for view in views], stable_ids or labelled, far_m)
    else:
        surface, instances = "the reference cloud", ""
        truth = _from_cloud(model, views, far_m)

    if truth is None:
        warnings.append(
            "The bag has no depth, so the surface is not scored. Give a mesh with --reference."
        )
    elif not len(truth.points):
        remedy = "its frame and that it is in metres" if model else "input.depth_scale"
        raise UserError(
            f"Nothing in {surface} is between {NEAR_M:g} and {far_m:g} m from the camera in {bag}. "
            f"Check {remedy}, or raise --max-depth."
        )
    elif not truth.ids.any():
        remedy = f"Give the reference a property called {LABEL_NAMES[0]}" if model else ""
        remedy = remedy or "Name masks that have their images' stamps with --true-masks"
        warnings.append(f"There are no true instances, so objects are not scored. {remedy}.")
    description: dict[str, object] = {
        "surface": surface or None,
        "instances": surface if labelled else instances or None,
        "views": len(views),
        "points": len(truth.points) if truth else 0,
    }
    route = np.array([view.map_from_camera[:3, 3] for view in views])
    return Reference(truth, route, description, warnings)


def seen(mesh: Model, view: TrueView) -> TrueView:
    """The view with the mesh's depth, and with its labels if it has any."""
    _, depth_m, labels = mesh.render(view.camera, view.map_from_camera)
    return replace(view, depth_m=depth_m, numbers=labels if mesh.labels.any() else view.numbers)


def _from_cloud(cloud: Model, views: list[TrueView], far_m: float) -> Truth:
    """A cloud does not say what hides what, so all of it counts, unless none is in reach."""
    thinner = Thinner(columns=4)
    thinner.add(np.column_stack([cloud.points, cloud.labels]))
    rows = thinner.rows()
    truth = Truth(views, rows[:, :3].copy(), rows[:, 3].astype(np.int64), far_m)
    nearest_m = truth.tree.query([view.map_from_camera[:3, 3] for view in views])[0].min()
    return truth if nearest_m < far_m else Truth(views, truth.points[:0], truth.ids[:0], far_m)
