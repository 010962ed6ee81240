"""How well a mesh fits the true surface, judged by what it shows to the cameras."""

from dataclasses import dataclass

import numpy as np

from objectsplat_ros.evaluation.thinning import Thinner
from objectsplat_ros.evaluation.truth import NEAR_M, Truth, build_tree
from objectsplat_ros.synthetic.caster import RayCaster

MATCH_M = 0.05
ACCURACY_CM = (2, 5, 10)


@dataclass(frozen=True)
class Fit:
    scores: dict[str, float]
    shown: np.ndarray  # [N, 3] the mesh as the cameras see it, thinned
    missed: np.ndarray  # [M, 3] the true points that lower the recall


def score_mesh(truth: Truth, vertices: np.ndarray, triangles: np.ndarray) -> dict[str, float]:
    """precision, recall, fscore, chamfer_m, coverage, abs_err_m and acc_{2,5,10}cm.

    A mesh that no camera sees has no chamfer_m or abs_err_m.
    """
    return fit_mesh(truth, vertices, triangles).scores


def fit_mesh(
    truth: Truth, vertices: np.ndarray, triangles: np.ndarray, chamfer: bool = True
) -> Fit:
    """Without `chamfer` no far neighbour is sought, which is much faster on a partial map."""
    shown, depth_scores = _look(truth, RayCaster(vertices, triangles))
    if not len(shown):
        nothing = dict.fromkeys(("precision", "recall", "fscore"), 0.0)
        return Fit(nothing | depth_scores, shown, truth.points)
    search = {"distance_upper_bound": np.inf if chamfer else MATCH_M, "workers": -1}
    to_truth_m = truth.tree.query(shown, **search)[0]
    to_shown_m = build_tree(shown).query(truth.points, **search)[0]
    precision, recall = (float(np.mean(each < MATCH_M)) for each in (to_truth_m, to_shown_m))
    scores = {
        "precision": precision,
        "recall": recall,
        "fscore": 2 * precision * recall / (precision + recall) if precision * recall else 0.0,
    }
    if chamfer:
        scores["chamfer_m"] = float(to_truth_m.mean() + to_shown_m.mean()) / 2
    return Fit(scores | depth_scores, shown, truth.points[to_shown_m >= MATCH_M])


def _look(truth: Truth, caster: RayCaster) -> tuple[np.ndarray, dict[str, float]]:
    """The thinned first hits of all judged pixels, and the scores of their depth."""
    shown, pixels, hits, total_error_m = Thinner(), 0, 0, 0.0
    within = dict.fromkeys(ACCURACY_CM, 0)
    for view in truth.views:
        eye, size = view.map_from_camera[:3, 3], (view.camera.height, view.camera.width)
        judged = np.ones(size, bool) if view.depth_m is None else view.depth_m > 0
        rays = view.rays(judged)
        found = caster.cast(eye, rays)
        hit = found.face >= 0
        if view.depth_m is None:
            hit &= (found.distance > NEAR_M) & (found.distance < truth.far_m)
        else:
            error_m = np.abs(found.distance - view.depth_m[judged])[hit]
            pixels, hits = pixels + len(rays), hits + len(error_m)
            total_error_m += float(error_m.sum(dtype=np.float64))
            for bound_cm in within:
                within[bound_cm] += int(np.count_nonzero(error_m < bound_cm / 100))
        shown.add(eye + rays[hit] * found.distance[hit, None])
    scores = {"abs_err_m": total_error_m / hits} if hits else {}
    if pixels:
        scores |= {f"acc_{bound_cm}cm": count / pixels for bound_cm, count in within.items()}
        scores["coverage"] = hits / pixels
    return shown.rows(), scores
