"""A measured keyframe's images in a third of their size."""

from typing import Any

import cv2
import numpy as np

from objectsplat_ros.core.keyframe import Keyframe
from objectsplat_ros.map.packing import Arrays

# Logarithmic codes keep depth to 0.01% and its expected error to 3%. Code 0 is no value.
_DEPTHS_M = np.append(0, np.geomspace(0.01, 200, 2**16 - 1)).astype(np.float32)
_SIGMAS_M = np.append(0, np.geomspace(1e-4, 20, 2**8 - 1)).astype(np.float32)
_MASKS = ("usable", "level", "unexplained", "opening")


def encode(keyframe: Keyframe) -> Arrays:
    assert keyframe.depth_m is not None and keyframe.sigma_m is not None
    quality = [cv2.IMWRITE_JPEG_QUALITY, 92]
    return encode_marks(keyframe) | {
        "jpeg": cv2.imencode(".jpg", keyframe.color[..., ::-1], quality)[1].ravel(),
        "depth": _codes(keyframe.depth_m, _DEPTHS_M).astype(np.uint16),
        "sigma": _codes(keyframe.sigma_m, _SIGMAS_M).astype(np.uint8),
    }


def encode_marks(keyframe: Keyframe) -> Arrays:
    masks = {name: getattr(keyframe, name) for name in _MASKS}
    page = {name: np.packbits(mask, axis=1) for name, mask in masks.items() if mask is not None}
    return page if keyframe.ground is None else page | {"ground": keyframe.ground}


def encode_ids(ids: np.ndarray) -> Arrays:
    """Runs of equal ids, in row order."""
    flat = ids.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    return {"ids": flat[starts], "id_runs": np.diff(starts, append=flat.size).astype(np.uint32)}


def decode(page: Arrays) -> dict[str, Any]:
    """The image fields of a Keyframe."""
    shape = page["depth"].shape
    return {
        "color": cv2.cvtColor(cv2.imdecode(page["jpeg"], cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB),
        **{name: np.unpackbits(page[name], axis=1).view(bool) for name in _MASKS if name in page},
        "ground": page.get("ground"),
        "depth_m": _DEPTHS_M.take(page["depth"]),
        "sigma_m": _SIGMAS_M.take(page["sigma"]),
        "ids": np.repeat(page["ids"], page["id_runs"]).reshape(shape) if "ids" in page else None,
    }


def _codes(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    lowest, highest = table[1], table[-1]
    share = np.log(values.clip(lowest, highest) / lowest) / np.log(highest / lowest)
    return np.where(values > 0, np.rint(share * (len(table) - 2)) + 1, 0)
