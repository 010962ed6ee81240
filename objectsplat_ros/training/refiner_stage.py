"""Training of the network that mends and judges stereo's depth."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from objectsplat_ros.depth.refiner import WORST, Candidates, DepthRefiner, most_certain
from objectsplat_ros.depth.stereo import Stereo
from objectsplat_ros.device import cpu_has_bfloat16
from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.training.fit import Losses, Run, fit, mean_over
from objectsplat_ros.training.measure import flawed, run_stereo
from objectsplat_ros.training.rooms import Room, endless_paths, save_arrays

BATCH = 4
VALIDATION_BATCHES = 16
LEAST = 0.002  # of the depth; no real camera's poses are better than this
RIGHT = 0.025  # of the depth


def write_cues(folder: Path, settings: StereoSettings, seed: int, path: Path) -> None:
    """For each keyframe of a room, stereo's cues and the log of true depth over its own, or NaN."""
    finished = folder / f"{path.stem}.done"
    if finished.exists():
        return
    cues: list[np.ndarray] = []

    def record(batch: torch.Tensor) -> Candidates:
        cues.append(batch[0].half().numpy())
        unchanged = torch.zeros(batch.shape[:3])[:, None]
        return unchanged, unchanged

    room = Room.load(path)
    images = flawed(room, np.random.default_rng([seed, int(path.stem), 1]))
    measured = run_stereo(Stereo(settings, record, ground=False), images)
    matched = [keyframe for keyframe in measured if keyframe.far_m > 0]
    for keyframe, own in zip(matched, cues, strict=True):
        depth_m, true_m = keyframe.depth_m.numpy(), room.depth_m[keyframe.number]
        blocks = np.log(np.where(true_m > 0, true_m / depth_m, np.nan))
        blocks = np.stack([blocks[row::2, column::2] for row in (0, 1) for column in (0, 1)])
        # On an edge, the mean of four pixels would lie on neither surface.
        truth = np.where(np.ptp(blocks, axis=0) < 0.03, blocks.mean(0), blocks[0])
        arrays = {"cues": own, "truth": truth.astype(np.float16)}
        save_arrays(folder / f"{path.stem}-{keyframe.number:04d}.npz", arrays)
    finished.touch()


def _batches(folder: Path, run: Run, step: int, held_out: bool) -> Iterator[list[torch.Tensor]]:
    paths = endless_paths(folder, (run.seed, step), held_out)
    while True:
        samples = []
        for path, rng in islice(paths, BATCH):
            with np.load(path) as file:
                down, across = rng.choice([1, -1], 2)
                samples.append([file[name][::down, ::across] for name in ("cues", "truth")])
        parts = zip(*samples, strict=True)
        yield [torch.from_numpy(np.stack(part)).to(run.device).float() for part in parts]


def _surprise(
    log_ratio: torch.Tensor, log_error: torch.Tensor, truth: torch.Tensor
) -> torch.Tensor:
    """Laplace's negative log likelihood, which is least at the mean error."""
    error = (log_ratio - truth.nan_to_num()).abs().clamp(LEAST, WORST)
    return mean_over(error * torch.exp(-log_error) + log_error, truth.isfinite().expand_as(error))


def train_refiner(model: DepthRefiner, folder: Path, run: Run) -> None:
    halved = torch.autocast("cpu", torch.bfloat16, cpu_has_bfloat16())

    def losses_from(step: int) -> Iterator[Losses]:
        for cues, truth in _batches(folder, run, step, held_out=False):
            with halved:
                log_ratio, log_error = model(cues)
            yield {
                "every": _surprise(log_ratio, log_error, truth[:, None]),
                "chosen": 0.5 * _surprise(*most_certain((log_ratio, log_error)), truth),
            }

    held_out = list(islice(_batches(folder, run, 0, held_out=True), VALIDATION_BATCHES))
    truth = torch.cat([truth for _, truth in held_out])

    @torch.no_grad()
    def validate() -> dict[str, float]:
        parts = zip(*(most_certain(model(cues)) for cues, _ in held_out), strict=True)
        log_ratio, log_error = (torch.cat(part) for part in parts)
        known = truth.isfinite()
        constant = truth[known].abs().clamp(LEAST, WORST).mean().log()
        return {
            "surprise_constant": float(_surprise(0 * log_ratio, constant, truth)),
            "surprise": float(_surprise(log_ratio, log_error, truth)),
            "right_before": float(mean_over(truth.abs() < RIGHT, known)),
            "right": float(mean_over((log_ratio - truth).abs() < RIGHT, known)),
        }

    fit("doubt", model, losses_from, validate, run)
