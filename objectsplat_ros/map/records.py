"""Anchors on the host, as pages and files hold them and as planners read them."""

import numpy as np

from objectsplat_ros.map.packing import Arrays
from objectsplat_ros.splat import anchors as columns
from objectsplat_ros.splat.anchors import COLUMNS, LATENT_UPDATE, REFINEMENT, VOTE_SLOTS

# The fields of `Anchors`, with the surfel's centre in the world frame.
ANCHOR = np.dtype(
    [
        ("cell", "<i4", 3),
        ("position", "<f8", 3),
        ("rotation", "<f4", 4),
        ("scale_m", "<f4", 2),
        ("opacity", "<f4"),
        ("color", "<f4", 3),
        ("completed", "?"),
        ("label", "<u4"),
        ("vote_ids", "<u4", VOTE_SLOTS),
        ("vote_weights", "<f4", VOTE_SLOTS),
    ]
)
# Arrays beside the records. A page leaves out one that is all zeros.
LEARNED = {"refinement": slice(REFINEMENT, LATENT_UPDATE), "latent": slice(LATENT_UPDATE, COLUMNS)}

_ROW = np.dtype(
    [
        ("cell", "<i4", 3),
        ("offset", "<f4", 3),
        *((name, "<i4" if name == "completed" else ANCHOR[name]) for name in ANCHOR.names[2:]),  # type: ignore[index]
        ("learned", "<f4", COLUMNS - REFINEMENT),
    ]
)
_SHARED = [name for name in ANCHOR.names or () if name != "position"]


def to_page(table: np.ndarray, voxel_m: float) -> Arrays:
    """From rows of `Anchors.table`."""
    rows, records = table.view(_ROW)[:, 0], np.empty(len(table), ANCHOR)
    records[_SHARED] = rows[_SHARED]
    records["position"] = (rows["cell"] + 0.5 + rows["offset"]) * voxel_m
    learned = {name: table[:, part] for name, part in LEARNED.items() if table[:, part].any()}
    return {"anchors": records} | {k: v.copy().view(np.float32) for k, v in learned.items()}


def from_page(page: Arrays, voxel_m: float) -> np.ndarray:
    records = page["anchors"]
    table = np.zeros((len(records), COLUMNS), np.int32)
    rows = table.view(_ROW)[:, 0]
    rows[_SHARED] = records[_SHARED]
    rows["offset"] = records["position"] / voxel_m - (records["cell"] + 0.5)
    for name in LEARNED.keys() & page.keys():
        table.view(np.float32)[:, LEARNED[name]] = page[name]
    return table


def normals_of(records: np.ndarray) -> np.ndarray:
    return np.stack(columns.normal_of(*records["rotation"].T), axis=1)
