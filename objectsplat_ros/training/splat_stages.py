"""QuickSplat's two training stages: the initializer, then the densifier and the optimizer."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader

from objectsplat_ros.quicksplat.gradients import Gradients
from objectsplat_ros.quicksplat.grid import rows
from objectsplat_ros.quicksplat.inputs import RegionInput
from objectsplat_ros.quicksplat.latent import Voxels
from objectsplat_ros.quicksplat.networks import (
    GROWING_STEPS,
    STEPS,
    SURFACE_LOGIT,
    Initializer,
    Proposal,
    Refiners,
    densified,
    plain_latents,
)
from objectsplat_ros.splat.views import View
from objectsplat_ros.training.fit import Losses, Run, fit
from objectsplat_ros.training.region_samples import RegionSamples, on_device
from objectsplat_ros.training.truth import Truth, proposal_losses, rendered_fscore, surfel_losses

POINTS = {"cpu": 4000, "cuda": 50_000}  # in a sample; a CPU learns more from many small ones
VALIDATION_REGIONS = 16
# Regions whose steps take turns. With one, the weights learn its errors instead of how to see them.
UNROLLS = 24


def _stream(folder: Path, run: Run, step: int) -> Iterator[tuple[RegionInput, Truth]]:
    samples = RegionSamples(folder, (run.seed, step), POINTS[run.device.type])
    for sample in DataLoader(samples, None, num_workers=run.workers, collate_fn=lambda item: item):
        yield on_device(sample, run.device)


def _held_out(folder: Path, run: Run) -> list[tuple[RegionInput, Truth]]:
    samples = islice(
        RegionSamples(folder, (0,), POINTS[run.device.type], held_out=True), VALIDATION_REGIONS
    )
    return [on_device(sample, run.device) for sample in samples]


def _surface(proposal: Proposal) -> Voxels:
    """The chosen voxels; never none, which an untrained network might choose."""
    logits = proposal.logits.detach()
    return proposal.chosen(logits >= logits.quantile(0.95).clamp(max=SURFACE_LOGIT))


def _any_view(truth: Truth, rng: np.random.Generator) -> View:
    return truth.views[rng.integers(len(truth.views))]


def train_initializer(model: Initializer, regions: Path, run: Run) -> None:
    def losses_from(step: int) -> Iterator[Losses]:
        rng = np.random.default_rng([run.seed, step])
        for region, truth in _stream(regions, run, step):
            proposal = model(region)
            rendered = surfel_losses(_surface(proposal), truth, _any_view(truth, rng))
            yield proposal_losses(proposal, truth) | {k: 0.5 * v for k, v in rendered.items()}

    held_out = _held_out(regions, run)

    @torch.no_grad()
    def validate() -> dict[str, float]:
        seeded = [
            rendered_fscore(Voxels(r.grid, plain_latents(r.features)), t) for r, t in held_out
        ]
        learned = [rendered_fscore(_surface(model(r)), t) for r, t in held_out]
        return {"fscore_seeded": float(np.mean(seeded)), "fscore": float(np.mean(learned))}

    fit("initializer", model, losses_from, validate, run)


def _unrolled(
    model: Refiners, initializer: Initializer, region: RegionInput, steps: int
) -> Iterator[tuple[Voxels, Proposal | None, Voxels]]:
    """For each step: the voxels before it, what the densifier proposed, and the decoded result."""
    with torch.no_grad():
        voxels = _surface(initializer(region))
    gradients = Gradients(region, model.decoder)
    for step in range(steps):
        gradient, before, proposal = gradients(voxels, step), voxels, None
        if step < GROWING_STEPS:
            proposal = model.densifier(region, voxels, gradient, step)
            voxels = densified(voxels, proposal, step)
            gradient = rows(gradient, before.grid.find(voxels.grid.keys))
        voxels = model.optimizer(region, voxels, gradient, step)
        yield before, proposal, Voxels(voxels.grid, model.decoder(voxels.latents))
        voxels = Voxels(voxels.grid, voxels.latents.detach())


def train_refiners(model: Refiners, initializer: Initializer, regions: Path, run: Run) -> None:
    def losses_from(step: int) -> Iterator[Losses]:
        rng = np.random.default_rng([run.seed, step])
        stream = _stream(regions, run, step)
        unrolls: list[tuple[Iterator, Truth]] = []
        while True:
            while len(unrolls) < UNROLLS:
                region, truth = next(stream)
                steps = int(rng.integers(GROWING_STEPS, STEPS + 1))
                unrolls.append((_unrolled(model, initializer, region, steps), truth))
            unroll, truth = unrolls.pop(0)
            if taken := next(unroll, None):
                before, proposal, after = taken
                unrolls.append((unroll, truth))
                losses = surfel_losses(after, truth, _any_view(truth, rng))
                yield losses | (proposal_losses(proposal, truth, before.grid) if proposal else {})

    held_out = _held_out(regions, run)

    @torch.no_grad()
    def validate() -> dict[str, float]:
        scores = []
        for region, truth in held_out:
            steps = list(_unrolled(model, initializer, region, STEPS))
            states = [steps[0][0], *(after for _, _, after in steps)]
            scores.append([rendered_fscore(voxels, truth) for voxels in states])
        return {f"fscore_t{t}": float(score) for t, score in enumerate(np.mean(scores, 0))}

    fit("refiners", model, losses_from, validate, run)
