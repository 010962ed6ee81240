"""The resumable training loop that every stage shares."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn
from tqdm import tqdm

from objectsplat_ros.errors import UserError
from objectsplat_ros.training.optimizer import Optimizer

Losses = dict[str, torch.Tensor]
CHECKPOINT_EVERY_S = 150


@dataclass(frozen=True)
class Run:
    """Training ends after `steps` or `minutes`, whichever comes first, counted across resumes."""

    out: Path
    device: torch.device
    seed: int
    steps: int
    minutes: float
    rate: float
    workers: int


def mean_over(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    return (values * mask).sum() / mask.sum().clamp_min(1)


def save_tensors(tensors: dict[str, torch.Tensor], path: Path) -> None:
    partial = path.with_suffix(".partial")
    save_file({name: value.cpu().contiguous() for name, value in tensors.items()}, partial)
    partial.replace(path)


def _resume(state: dict[str, torch.Tensor], checkpoint: Path) -> None:
    try:
        saved = load_file(checkpoint)
        for key, value in state.items():
            value.copy_(saved[key])
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise UserError(
            f"{checkpoint} is damaged or is of another network. Delete it to start afresh."
        ) from error


def fit(
    name: str,
    model: nn.Module,
    losses_from: Callable[[int], Iterator[Losses]],
    validate: Callable[[], dict[str, float]],
    run: Run,
) -> None:
    """Minimise the sum of each item of `losses_from(first_step)`, and write NAME.safetensors."""
    optimizer = Optimizer(model)
    progress = torch.zeros(2, dtype=torch.float64)  # steps, seconds
    state = {**model.state_dict(), **optimizer.state(), "progress": progress}
    checkpoint = run.out / f"{name}.checkpoint"
    run.out.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        _resume(state, checkpoint)
    step, earlier_s = int(progress[0]), float(progress[1])
    started = saved = time.monotonic()
    totals: Losses = {}
    summed: Counter[str] = Counter()

    def seconds() -> float:
        return earlier_s + time.monotonic() - started

    def done() -> float:
        return max(step / run.steps, seconds() / 60 / run.minutes)

    def save() -> None:
        progress[0], progress[1] = step, seconds()
        save_tensors(state, checkpoint)
        weights = model.state_dict().items()
        halves = {k: v.half() if v.is_floating_point() else v for k, v in weights}
        save_tensors(halves, run.out / f"{name}.safetensors")
        model.eval()
        record = {"step": step, "seconds": seconds(), **validate()}
        record |= {f"loss_{key}": float(total) / summed[key] for key, total in totals.items()}
        model.train()
        line = json.dumps({key: round(value, 4) for key, value in record.items()})
        tqdm.write(f"{name} {line}")
        with open(run.out / f"{name}.log", "a") as log:
            log.write(line + "\n")

    model.train()
    stream = losses_from(step)
    with tqdm(total=100, desc=name, disable=None, bar_format="{l_bar}{bar}| {remaining}") as bar:
        while done() < 1:
            losses = next(stream)
            torch.stack(list(losses.values())).sum().backward()
            step += 1
            optimizer.step(run.rate * max(0.0, min(step / 50, 1, 1.5 * (1 - done()))), step)
            totals |= {key: totals.get(key, 0) + loss.detach() for key, loss in losses.items()}
            summed.update(losses.keys())
            bar.update(min(100, 100 * done()) - bar.n)
            if time.monotonic() - saved > CHECKPOINT_EVERY_S:
                save()
                saved, totals, summed = time.monotonic(), {}, Counter()
    save()
