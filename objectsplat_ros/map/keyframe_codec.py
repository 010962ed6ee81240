"""A keyframe's images as a page, in a third of their size."""

import math
from typing import Any

import cv2
import numpy as np
import torch

from objectsplat_ros.core.keyframe import Depth, GroundMarks, Keyframe, upload_color
from objectsplat_ros.core.transfer import download, upload
from objectsplat_ros.map.packing import Arrays

# Logarithmic codes keep depth to 0.01% and its expected error to 3%. Code 0 is no value.
_DEPTH, _SIGMA = (0.01, 200.0, 2**16), (1e-4, 20.0, 2**8)  # least, most, and codes
_MASKS = ("usable", "level", "unexplained", "opening")
_DEPTHS = ("", "unguided_")


def encode(keyframe: Keyframe) -> Arrays:
    ground = keyframe.ground
    masks = [keyframe.usable, *(getattr(ground, name) for name in _MASKS[1:] if ground)]
    bits = torch.stack([mask.byte() << bit for bit, mask in enumerate(masks)]).sum(
        0, dtype=torch.uint8
    )
    singles = [bits]
    for depth_m, sigma_m in filter(None, [(keyframe.depth_m, keyframe.sigma_m), keyframe.unguided]):
        depth = depth_codes(depth_m)
        singles += [depth >> 8, depth, _codes(sigma_m, *_SIGMA)]
    planes = torch.cat([keyframe.color, torch.stack([each.byte() for each in singles])])
    red, green, blue, flags, *depths = download(planes)
    quality = [cv2.IMWRITE_JPEG_QUALITY, 92]
    page = {
        "jpeg": cv2.imencode(".jpg", cv2.merge([blue, green, red]), quality)[1].ravel(),
        **{_MASKS[bit]: np.packbits(flags & 1 << bit, axis=1) for bit in range(len(masks))},
    }
    for prefix, high, low, sigma in zip(_DEPTHS, *(depths[n::3] for n in range(3)), strict=False):
        page[prefix + "depth"] = high.astype(np.uint16) << 8 | low
        page[prefix + "sigma"] = sigma.copy()
    if ground and ground.plane is not None:
        page["ground"] = ground.plane
    if not keyframe.shapes:
        page["shapes"] = np.array(False)
    return page if keyframe.ids is None else page | encode_ids(keyframe.ids)


def encode_depth(depth_m: torch.Tensor) -> Arrays:
    return {"depth": download(depth_codes(depth_m).short()).view(np.uint16)}


def encode_ids(ids: np.ndarray) -> Arrays:
    """Runs of equal ids, in row order."""
    flat = ids.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    return {"ids": flat[starts], "id_runs": np.diff(starts, append=flat.size).astype(np.uint32)}


def decode(page: Arrays, device: torch.device) -> dict[str, Any]:
    """The image fields of a Keyframe."""
    nothing = np.zeros_like(page["usable"])
    masks = np.unpackbits(np.stack([page.get(name, nothing) for name in _MASKS]), axis=2)
    usable, level, unexplained, opening = upload(masks.view(bool), device)
    marks = GroundMarks(level, unexplained, opening, page.get("ground"))

    def depth_of(prefix: str) -> Depth:
        depth = upload(page[prefix + "depth"].view(np.int16), device).int() & 0xFFFF
        sigma = upload(page[prefix + "sigma"], device)
        return Depth(_values(depth, *_DEPTH) * usable, _values(sigma, *_SIGMA))

    return {
        "color": upload_color(cv2.imdecode(page["jpeg"], cv2.IMREAD_COLOR)[..., ::-1], device),
        "usable": usable,
        **depth_of("")._asdict(),
        "unguided": depth_of(_DEPTHS[1]) if _DEPTHS[1] + "depth" in page else None,
        "ground": marks if "level" in page else None,
        "ids": decode_ids(page),
        "shapes": decode_shapes(page),
    }


def decode_shapes(page: Arrays) -> bool:
    return bool(page.get("shapes", True))


def decode_ids(page: Arrays) -> np.ndarray | None:
    if "ids" not in page:
        return None
    return np.repeat(page["ids"], page["id_runs"]).reshape(page["depth"].shape)


def depth_codes(depth_m: torch.Tensor) -> torch.Tensor:
    return _codes(depth_m, *_DEPTH)


def decode_depth(codes: np.ndarray) -> np.ndarray:
    """Any part of a page's `depth`, on the host."""
    return _values(torch.from_numpy(codes.astype(np.int32)), *_DEPTH).numpy()


def _codes(values: torch.Tensor, least: float, most: float, count: int) -> torch.Tensor:
    steps = (values.clamp(least, most) / least).log_() * ((count - 2) / math.log(most / least))
    return (steps + 1.5).int() * (values > 0)


def _values(codes: torch.Tensor, least: float, most: float, count: int) -> torch.Tensor:
    steps = (codes.float() - 1) * (math.log(most / least) / (count - 2))
    return least * steps.exp_() * (codes > 0)
