"""Training regions on disk, and the stream of turned and mirrored ones that training reads."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import IterableDataset

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.keyframe import Keyframe, PosedImage, upload_color, with_depth
from objectsplat_ros.core.points import Points
from objectsplat_ros.core.tiles import cell_keys
from objectsplat_ros.core.transfer import CPU, download, upload
from objectsplat_ros.quicksplat.grid import Grid
from objectsplat_ros.quicksplat.inputs import ALIGNMENT, RegionInput
from objectsplat_ros.splat.views import View
from objectsplat_ros.training.rooms import endless_paths, pinhole_of, save_arrays
from objectsplat_ros.training.truth import Truth

VOXEL_M = 0.04
TRUE_VIEWS = 5  # those that see most of the region
_STORED = ("color", "world_from_camera", "depth_m", "sigma_m")
_REST = ("normal", "color", "weight", "spread_m", "guessed")

# `Points` on disk, with positions in the world frame.
POINT = np.dtype(
    [
        ("cell", "<i4", 3),
        ("position", "<f8", 3),
        ("normal", "<f4", 3),
        ("color", "<f4", 3),
        ("weight", "<f4"),
        ("spread_m", "<f4"),
        ("guessed", "<f4"),
    ]
)


def to_records(points: Points) -> np.ndarray:
    records = np.empty(len(points), POINT)
    for name in ("cell", *_REST):
        records[name] = download(getattr(points, name))
    records["position"] = (records["cell"] + 0.5 + download(points.offset)) * points.voxel_m
    return records


def from_records(records: np.ndarray, voxel_m: float, device: torch.device) -> Points:
    offsets = records["position"] / voxel_m - records["cell"] - 0.5
    features = np.column_stack([offsets, *(records[name] for name in _REST)])
    return Points(upload(records["cell"], device), upload(features, device, np.float32), voxel_m)


def stored_view(
    camera: Pinhole, color: np.ndarray, pose: np.ndarray, depth_m: np.ndarray, sigma_m: np.ndarray
) -> Keyframe:
    image = PosedImage(0, 0, camera, pose, pose, color, np.ones(depth_m.shape, bool))
    lengths = upload(depth_m, CPU, np.float32), upload(sigma_m, CPU, np.float32)
    return with_depth(image, upload_color(color, CPU), upload(image.usable, CPU), *lengths)


@dataclass(frozen=True)
class RegionSample:
    points: np.ndarray  # POINT, as measured
    views: list[Keyframe]
    surface: np.ndarray  # POINT, from true depth
    true_views: list[Keyframe]
    band: np.ndarray  # [N, 3] cells near the surface
    nearest: np.ndarray  # [N] the surface point nearest to each

    def save(self, path: Path) -> None:
        arrays = {name: getattr(self, name) for name in ("points", "surface", "band", "nearest")}
        both = [*self.views, *self.true_views]
        arrays |= {name: np.stack([getattr(view, name) for view in both]) for name in _STORED}
        arrays["color"] = arrays["color"].transpose(0, 2, 3, 1)
        save_arrays(path, arrays | {"camera": np.array(astuple(self.views[0].camera))})

    @staticmethod
    def load(path: Path) -> "RegionSample":
        with np.load(path) as file:
            camera = pinhole_of(file["camera"])
            parts = zip(*(file[name] for name in _STORED), strict=True)
            both = [stored_view(camera, *part) for part in parts]
            views, true_views = both[: len(both) // 2], both[len(both) // 2 :]
            return RegionSample(
                file["points"], views, file["surface"], true_views, file["band"], file["nearest"]
            )

    def cropped(self, count: int, rng: np.random.Generator) -> "RegionSample":
        """A cube that holds about `count` points, as if the views had seen nothing else."""
        cells = self.points["cell"]
        centre = cells[rng.integers(len(cells))]
        reach = np.sort(np.abs(cells - centre).max(1))[:count][-1]
        rays = self.views[0].camera.rays().reshape(-1, 3).T

        def inside(cells: np.ndarray) -> np.ndarray:
            x, y, z = (np.abs(cells[..., axis] - centre[axis]) <= reach for axis in range(3))
            return x & y & z

        def view(old: Keyframe, outside: int) -> Keyframe:
            pose = (old.world_from_camera[:3] / VOXEL_M).astype(np.float32)
            seen = pose[:, :3] @ rays * old.depth_m.numpy().ravel() + pose[:, 3:]
            within = inside(np.floor(seen).T).reshape(old.depth_m.shape)
            depth_m = torch.where(torch.from_numpy(within), old.depth_m, outside * old.depth_m)
            return replace(old, depth_m=depth_m)

        kept, band = inside(self.surface["cell"]), inside(self.band)
        if len(cells) <= count or not kept.any():
            return self
        band &= kept[self.nearest]
        views = [view(old, 0) for old in self.views]
        true_views = [view(old, -1) for old in self.true_views]
        nearest = (np.cumsum(kept) - 1)[self.nearest[band]]
        return RegionSample(
            self.points[inside(cells)],
            views,
            self.surface[kept],
            true_views,
            self.band[band],
            nearest,
        )

    def shuffled(self, rng: np.random.Generator) -> "RegionSample":
        """Turned about the vertical, perhaps mirrored, and shifted against the cell pyramid."""
        flip = int(rng.choice([1, -1]))
        quarter = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
        turn = np.linalg.matrix_power(quarter, int(rng.integers(4))) @ np.diag([flip, 1, 1])
        shift = rng.integers(ALIGNMENT, size=3)
        move = np.block([[turn, VOXEL_M * shift[:, None]], [np.eye(4)[3]]])

        def cells(old: np.ndarray) -> np.ndarray:
            return np.floor((old + 0.5) @ turn.T + shift).astype(np.int32)

        def points(old: np.ndarray) -> np.ndarray:
            new = old.copy()
            new["cell"], new["normal"] = cells(old["cell"]), old["normal"] @ turn.T
            new["position"] = old["position"] @ turn.T + move[:3, 3]
            return new

        def view(old: Keyframe) -> Keyframe:
            cx = old.camera.cx if flip > 0 else old.camera.width - 1 - old.camera.cx
            images = {
                name: getattr(old, name).flip([-1] * (flip < 0))
                for name in ("color", "depth_m", "sigma_m")
            }
            pose = move @ old.world_from_camera @ np.diag([flip, 1, 1, 1])
            return replace(old, camera=replace(old.camera, cx=cx), world_from_camera=pose, **images)

        views, true_views = ([view(old) for old in part] for part in (self.views, self.true_views))
        return RegionSample(
            points(self.points),
            views,
            points(self.surface),
            true_views,
            cells(self.band),
            self.nearest,
        )


def on_device(sample: RegionSample, device: torch.device) -> tuple[RegionInput, Truth]:
    def moved(view: Keyframe) -> Keyframe:
        names = "color", "usable", "depth_m", "sigma_m"
        return replace(view, **{name: getattr(view, name).to(device) for name in names})

    points = from_records(sample.points, VOXEL_M, device)
    region = RegionInput(points, [moved(view) for view in sample.views])
    surface, band = (
        upload(cells, device) - region.corner for cells in (sample.surface["cell"], sample.band)
    )
    keys, order = cell_keys(band).sort()
    positions = (sample.surface["position"] - region.origin) / VOXEL_M
    table = np.column_stack([positions, sample.surface["normal"], np.ones(len(positions))])
    nearest = torch.from_numpy(sample.nearest).to(device)[order]
    best = sorted(sample.true_views, key=lambda view: -int((view.depth_m > 0).sum()))
    views = [View.of(moved(view), region.origin) for view in best[:TRUE_VIEWS]]
    rows = torch.from_numpy(table).to(device, torch.float32)[nearest]
    return region, Truth(Grid.of(surface), Grid(keys), rows, views, VOXEL_M)


class RegionSamples(IterableDataset):
    def __init__(
        self, folder: Path, seed: tuple[int, ...], points: int, held_out: bool = False
    ) -> None:
        self._source, self._points = (folder, seed, held_out), points

    def __iter__(self) -> Iterator[RegionSample]:
        for path, rng in endless_paths(*self._source):
            yield RegionSample.load(path).cropped(self._points, rng).shuffled(rng)
