"""Training of the network that mends and judges stereo's depth."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from objectsplat_ros.core.precision import halved_precision
from objectsplat_ros.depth.refiner import WORST, Candidates, DepthRefiner, most_certain
from objectsplat_ros.depth.stereo import Stereo
from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.training.fit import Losses, Run, fit, mean_over
from objectsplat_ros.training.measure import flawed, run_stereo
from objectsplat_ros.training.rooms import Room, batches, save_arrays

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
        truth = halved_truth(np.log(np.where(true_m > 0, true_m / depth_m, np.nan)))
        arrays = {"cues": own, "truth": truth.astype(np.float16)}
        save_arrays(folder / f"{path.stem}-{keyframe.number:04d}.npz", arrays)
    finished.touch()


def halved_truth(log_depth: np.ndarray) -> np.ndarray:
    blocks = np.stack([log_depth[row::2, column::2] for row in (0, 1) for column in (0, 1)])
    # On an edge, the mean of four pixels would lie on neither surface.
    bend = np.abs(blocks[0] - blocks[1] - blocks[2] + blocks[3]) + np.ptp(blocks, axis=0) / 3
    return np.where(bend < 0.02, blocks.mean(0), blocks[0])


def _batches(folder: Path, run: Run, step: int, held_out: bool) -> Iterator[list[torch.Tensor]]:
    rng = np.random.default_rng([run.seed, step])
    for batch in batches(folder, ("cues", "truth"), BATCH, (run.seed, step), held_out, run.device):
        mirrored = [axis for axis in (1, 2) if rng.random() < 0.5]
        yield [each.flip(mirrored) for each in batch]


def surprise(log_ratio: torch.Tensor, log_error: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Laplace's negative log likelihood, which is least at the mean error."""
    error = (log_ratio - truth.nan_to_num()).abs().clamp(LEAST, WORST)
    return mean_over(error * torch.exp(-log_error) + log_error, truth.isfinite().expand_as(error))


def train_refiner(model: DepthRefiner, folder: Path, run: Run) -> None:
    def losses_from(step: int) -> Iterator[Losses]:
        for cues, truth in _batches(folder, run, step, held_out=False):
            with halved_precision():
                log_ratio, log_error = model(cues)
            yield {
                "every": surprise(log_ratio, log_error, truth[:, None]),
                "chosen": 0.5 * surprise(*most_certain((log_ratio, log_error)), truth),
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
            "surprise_constant": float(surprise(0 * log_ratio, constant, truth)),
            "surprise": float(surprise(log_ratio, log_error, truth)),
            "right_before": float(mean_over(truth.abs() < RIGHT, known)),
            "right": float(mean_over((log_ratio - truth).abs() < RIGHT, known)),
        }

    fit("doubt", model, losses_from, validate, run)
