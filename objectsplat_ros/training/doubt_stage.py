"""Training of the network that judges stereo's depth."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.stereo.doubt import WORST, Doubt
from objectsplat_ros.stereo.window import Stereo
from objectsplat_ros.training.fit import Losses, Run, fit, mean_over
from objectsplat_ros.training.measure import flawed, run_stereo, true_keyframes
from objectsplat_ros.training.rooms import Room, endless_paths, save_arrays

BATCH = 4
VALIDATION_BATCHES = 12


def write_matches(folder: Path, settings: StereoSettings, seed: int, path: Path) -> None:
    """For each keyframe of a room, stereo's cues and its relative error; -1 where unknown."""
    finished = folder / f"{path.stem}.done"
    if finished.exists():
        return
    cues: list[np.ndarray] = []

    def record(batch: torch.Tensor) -> torch.Tensor:
        cues.append(batch[0].half().numpy())
        return torch.zeros(batch.shape[:3])

    room = Room.load(path)
    keyframes = flawed(true_keyframes(room), np.random.default_rng([seed, int(path.stem), 1]))
    matched = [k for k in run_stereo(Stereo(settings, record), keyframes) if np.any(k.depth_m)]
    for keyframe, own in zip(matched, cues, strict=True):
        depth_m, true_m = np.asarray(keyframe.depth_m), room.depth_m[keyframe.number]
        error = np.where(true_m > 0, np.abs(true_m / depth_m - 1), -1)[::2, ::2]
        arrays = {"cues": own, "error": error.astype(np.float16)}
        save_arrays(folder / f"{path.stem}-{keyframe.number:04d}.npz", arrays)
    finished.touch()


def _batches(folder: Path, run: Run, step: int, held_out: bool) -> Iterator[list[torch.Tensor]]:
    paths = endless_paths(folder, (run.seed, step), held_out)
    while True:
        samples = []
        for path, rng in islice(paths, BATCH):
            with np.load(path) as file:
                down, across = rng.choice([1, -1], 2)
                samples.append([file[name][::down, ::across] for name in ("cues", "error")])
        parts = zip(*samples, strict=True)
        yield [torch.from_numpy(np.stack(part)).to(run.device).float() for part in parts]


def _surprise(log_error: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
    """Laplace's negative log likelihood, which is least at the mean error."""
    return mean_over(error.clamp(max=WORST) * torch.exp(-log_error) + log_error, error >= 0)


def train_doubt(model: Doubt, matches: Path, run: Run) -> None:
    def losses_from(step: int) -> Iterator[Losses]:
        for cues, error in _batches(matches, run, step, held_out=False):
            yield {"surprise": _surprise(model(cues), error)}

    held_out = list(islice(_batches(matches, run, 0, held_out=True), VALIDATION_BATCHES))
    cues, error = (torch.cat(part) for part in zip(*held_out, strict=True))

    @torch.no_grad()
    def validate() -> dict[str, float]:
        constant = mean_over(error.clamp(max=WORST), error >= 0).log()
        return {
            "surprise_constant": float(_surprise(constant, error)),
            "surprise": float(_surprise(model(cues), error)),
        }

    fit("doubt", model, losses_from, validate, run)
