"""Training of the network that combines stereo with the image prior."""

from collections.abc import Iterator
from dataclasses import fields, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate, normalize

from objectsplat_ros.core.onednn import with_packed_convolutions
from objectsplat_ros.core.transfer import CPU, upload
from objectsplat_ros.depth.guidance import Guidance, Networks
from objectsplat_ros.depth.guide import NO_ERROR, Evidence, Guide, Guided
from objectsplat_ros.depth.prior import FLOOR, Prior, Shape
from objectsplat_ros.depth.stereo import Stereo, load_doubt
from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.training.fit import Losses, Run, fit, mean_over
from objectsplat_ros.training.measure import ROUGHNESS, flawed, run_stereo
from objectsplat_ros.training.prior_stage import backbone_of
from objectsplat_ros.training.refiner_stage import RIGHT, halved_truth, surprise
from objectsplat_ros.training.rooms import Room, batches, save_arrays
from objectsplat_ros.weights import load_weights

BATCH, VALIDATION_BATCHES = 3, 24
NAMES = (*(field.name for field in fields(Evidence)), "truth")
WITHOUT_STEREO = 0.12  # of the samples, as while the robot turns on the spot
MOST_TURN = 0.15  # radians, by which normals are spoilt
CLOSE = 0.01  # of the depth: the loss is steepest for errors up to this


def write_evidence(
    folder: Path, settings: StereoSettings, weights: str, seed: int, job: tuple[Path, int]
) -> None:
    """For one draw of a room's flaws: each keyframe's evidence, and its true log depth or NaN."""
    path, draw = job
    finished = folder / f"{path.stem}-{draw}.done"
    if finished.exists():
        return
    recorded: list[Evidence] = []

    def record(evidence: Evidence) -> Guided:
        recorded.append(evidence)
        return Guided([], evidence.stereo[:, :1], evidence.stereo[:, 1:])

    room = Room.load(path)
    prior = with_packed_convolutions(load_weights(Prior(), "prior", weights), CPU)
    guidance = Guidance(lambda: Networks(backbone_of(settings.prior_model, CPU), prior, record))
    settings = replace(settings, prior_every=1)
    stereo = Stereo(settings, load_doubt(weights, CPU), guidance=guidance)
    rng = np.random.default_rng([seed, int(path.stem), draw])
    measured = run_stereo(stereo, flawed(room, rng, rng.uniform(*ROUGHNESS)))
    for keyframe, evidence in zip([k for k in measured if k.unguided], recorded, strict=True):
        true_m = room.depth_m[keyframe.number].astype(np.float32)
        arrays = {name: value[0].numpy() for name, value in vars(evidence).items()}
        costs = np.zeros((*arrays["costs"].shape[:2], settings.planes), np.uint8)
        costs[..., : arrays["costs"].shape[2]] = np.rint(255 * arrays["costs"].clip(0, 1))
        arrays |= {"costs": costs, "cues": arrays["cues"].astype(np.float16)}
        arrays["truth"] = halved_truth(np.log(np.where(true_m > 0, true_m, np.nan)))[None]
        save_arrays(folder / f"{path.stem}-{draw}-{keyframe.number:04d}.npz", arrays)
    finished.touch()


def _batches(
    folder: Path, run: Run, step: int, held_out: bool
) -> Iterator[tuple[Evidence, torch.Tensor]]:
    rng = np.random.default_rng([run.seed, step])
    for *parts, truth in batches(folder, NAMES, BATCH, (run.seed, step), held_out, run.device):
        evidence = Evidence(*parts)
        for sample in np.flatnonzero(rng.random(BATCH) < WITHOUT_STEREO * (not held_out)):
            evidence.stereo[sample] = evidence.cues[sample, :-1] = evidence.costs[sample] = 0
            columns = evidence.hints.shape[4]
            left, right = np.sort(rng.integers(-columns, 2 * columns, 2).clip(0, columns))
            evidence.hints[sample, 1, ..., left:right] = 0
        evidence.costs.div_(255)
        if not held_out:
            _spoil(Shape(evidence.shape), rng)
        yield (_mirrored(evidence), truth.flip(3)) if rng.random() < 0.5 else (evidence, truth)


def _spoil(shape: Shape, rng: np.random.Generator) -> None:
    """The prior errs more on real rooms than on generated ones, and does not know that."""
    count, _, *size = shape.values.shape
    strength = rng.uniform(-0.3, 1, (count, 1, 1, 1)).clip(0)
    coarse = strength * rng.normal(size=(count, 6, *rng.integers(2, 7, 2)))
    noise = interpolate(upload(coarse, shape.values.device, np.float32), size, mode="bicubic")
    turn, depth, edges, floor = noise.split([3, 1, 1, 1], 1)
    is_floor = shape.parts.softmax(1)[:, FLOOR, None]
    shape.normal[:] = normalize(shape.normal + MOST_TURN * (1 - 0.8 * is_floor) * turn)
    shape.log_depth.add_(0.1 * depth)
    shape.edges.add_(edges)
    shape.parts[:, FLOOR, None] += 3 * floor


def _mirrored(evidence: Evidence) -> Evidence:
    names = "shape", "rays", "hints", "stereo", "cues"
    images = {name: getattr(evidence, name).flip(-1) for name in names}
    shape = Shape(images["shape"])
    shape.normal[:, 0] *= -1
    images["rays"][:, 0] *= -1
    shape.edges[:, 0] = shape.edges[:, 0].roll(-1, 2)
    return replace(evidence, costs=evidence.costs.flip(2), **images)


def _losses(guided: Guided, truth: torch.Tensor) -> Losses:
    known = truth.isfinite()

    def distance(log_depth: torch.Tensor) -> torch.Tensor:
        return mean_over(((log_depth - truth.nan_to_num()).abs() / CLOSE).log1p(), known)

    return {
        "rounds": 0.7 * torch.stack([distance(each) for each in guided.rounds]).mean(),
        "depth": distance(guided.log_depth),
        "error": surprise(guided.log_depth.detach(), guided.log_error, truth),
    }


def train_guide(model: Guide, folder: Path, run: Run) -> None:
    def losses_from(step: int) -> Iterator[Losses]:
        for evidence, truth in _batches(folder, run, step, held_out=False):
            yield _losses(model(evidence), truth)

    @torch.no_grad()
    def validate() -> dict[str, float]:
        shares = []
        for evidence, truth in islice(_batches(folder, run, 0, True), VALIDATION_BATCHES):
            stereo = evidence.stereo[:, :1].where(evidence.stereo[:, 1:] < NO_ERROR, torch.nan)
            offs = torch.stack([stereo, model(evidence).log_depth]) - truth
            shares.append((offs.abs() < RIGHT).flatten(1).sum(1) / truth.isfinite().sum().clamp(1))
        before, after = torch.stack(shares).mean(0).tolist()
        return {"right_before": before, "right": after}

    fit("guide", model, losses_from, validate, run)
