"""How well a labelled cloud fits the true instances."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from objectsplat_ros.evaluation.truth import Truth, build_tree

REACH_M = 0.10
MIN_POINTS = 100  # of the thinned surface: 20 cm by 20 cm
FOUND_IOU = 0.5


def score_cloud(truth: Truth, points: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """cloud_precision and, where the truth has instances, their number, miou and pq."""
    scores = {}
    if len(points):
        to_truth_m = truth.tree.query(points, distance_upper_bound=REACH_M, workers=-1)[0]
        scores["cloud_precision"] = float(np.isfinite(to_truth_m).mean())
    ids, sizes = np.unique(truth.ids, return_counts=True)
    judged = np.isin(truth.ids, ids[(ids > 0) & (sizes >= MIN_POINTS)])
    if judged.any():
        tree = build_tree(points)
        nearest = tree.query(truth.points[judged], distance_upper_bound=REACH_M, workers=-1)[1]
        scores |= _match(truth.ids[judged], np.append(labels, 0)[nearest])
    return scores


def _match(true_ids: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """From the true instance and the label, or 0, of each judged point."""
    _, row, true_sizes = np.unique(true_ids, return_inverse=True, return_counts=True)
    labelled = labels > 0
    _, column, sizes = np.unique(labels[labelled], return_inverse=True, return_counts=True)
    shape = len(true_sizes), len(sizes)
    shared = sparse.coo_matrix((np.ones(len(column)), (row[labelled], column)), shape).toarray()
    iou = shared / (true_sizes[:, None] + sizes - shared)
    rows, columns = linear_sum_assignment(iou, maximize=True)
    paired = iou[rows, columns]
    found = paired > FOUND_IOU
    spurious = np.count_nonzero(np.delete(sizes, columns[found]) >= MIN_POINTS)
    missed = len(true_sizes) - found.sum()
    return {
        "instances": len(true_sizes),
        "miou": float(paired.sum() / len(true_sizes)),
        "pq": float(paired[found].sum() / (found.sum() + (spurious + missed) / 2)),
    }
