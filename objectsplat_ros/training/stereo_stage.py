"""Training of the stereo network."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from torch.nn.functional import avg_pool2d, max_pool2d, normalize
from torch.utils.data import DataLoader

from objectsplat_ros.stereo.matching import Rig
from objectsplat_ros.stereo.network import PLANES, Estimate, Features, StereoNet, slopes
from objectsplat_ros.stereo.prior import Prior
from objectsplat_ros.training.fit import Losses, Run, fit, mean_over
from objectsplat_ros.training.generate import one_thread
from objectsplat_ros.training.stereo_samples import StereoSamples

Batch = dict[str, torch.Tensor]
PRIOR_SHARE = 0.7  # the rest trains the same weights to work without DINOv2


def rig_of(batch: Batch) -> Rig:
    return Rig(batch["lens"], batch["source_from_reference"], batch["present"], batch["up"])


def estimate(model: StereoNet, prior: Prior, batch: Batch, prior_share: float) -> Estimate:
    color = batch["color"].permute(0, 1, 4, 2, 3) / 255
    with torch.autocast("cuda", torch.bfloat16, enabled=color.is_cuda):
        guided = torch.rand(len(color), 1, 1, 1, device=color.device) < prior_share
        parts = vars(model.encoder(color.flatten(0, 1))).values()
        features = Features(*(part.unflatten(0, color.shape[:2]) for part in parts))
        return model(features, rig_of(batch), prior(color[:, 0]) * guided)


def halved(depth: torch.Tensor) -> torch.Tensor:
    """Averages within a surface, and keeps one side at an edge."""
    smooth = max_pool2d(depth, 2) < -1.1 * max_pool2d(-depth, 2)
    return torch.where(smooth, avg_pool2d(depth, 2), depth[..., ::2, ::2])


def stereo_losses(result: Estimate, batch: Batch) -> Losses:
    depth = halved(batch["depth"][:, None])
    known, truth = depth > 0, depth.clamp_min(0.1).log()

    coarse = halved(depth)
    plane = (PLANES / coarse.clamp_min(1) - 1).clamp(0, PLANES - 1)
    index = torch.arange(PLANES, device=depth.device).view(1, -1, 1, 1)
    target = (1 - (index - plane).abs()).clamp_min(0)
    entropy = -(target * result.plane_logits.log_softmax(1)).sum(1, keepdim=True)
    losses = {"planes": 0.3 * mean_over(entropy, coarse > 0)}

    errors = [log_depth - truth for log_depth in result.log_depths]
    for stage, (error, weight) in enumerate(zip(errors, (0.5, 0.7, 1.0), strict=True)):
        # Concave, because a map gains more from sharp depth than from less wrong outliers.
        losses[f"depth{stage}"] = weight * mean_over(torch.log1p(error.abs() / 0.02), known)
    bend = [
        mean_over(
            torch.log1p((error - error.roll(reach, axis)).abs() / (0.005 * reach**0.5)),
            known & known.roll(reach, axis),
        )
        for error in errors[1:]
        for reach in (2, 8)
        for axis in (2, 3)
    ]
    losses["shape"] = 0.7 * torch.stack(bend).mean()
    doubt = [
        mean_over(error.detach().abs().clamp(max=0.7) * torch.exp(-log_error) + log_error, known)
        for error, log_error in zip(errors[1:], result.log_errors[1:], strict=True)
    ]
    losses["doubt"] = 0.2 * torch.stack(doubt).mean()

    across, down = slopes(rig_of(batch).rays(*depth.shape[2:]) * depth).chunk(2, 1)
    normal = normalize(torch.linalg.cross(down, across, dim=1))
    flat = known & (slopes(truth).abs().amax(1, keepdim=True) < 0.1)
    losses["normal"] = 0.5 * mean_over((result.normal - normal).abs().sum(1, keepdim=True), flat)
    return losses


def train_stereo(model: StereoNet, prior: Prior, rooms: Path, batch_size: int, run: Run) -> None:
    def batches(samples: StereoSamples, workers: int) -> Iterator[Batch]:
        pinned = run.device.type == "cuda"
        loader = DataLoader(
            samples, batch_size, num_workers=workers, pin_memory=pinned, worker_init_fn=one_thread
        )
        for batch in loader:
            yield {name: value.to(run.device, non_blocking=True) for name, value in batch.items()}

    def losses_from(step: int) -> Iterator[Losses]:
        for batch in batches(StereoSamples(rooms, (run.seed, step)), run.workers):
            yield stereo_losses(estimate(model, prior, batch, PRIOR_SHARE), batch)

    held_out = list(islice(batches(StereoSamples(rooms, (0,), held_out=True), 0), 4))

    @torch.no_grad()
    def validate() -> dict[str, float]:
        scores = {}
        for name, share in (("acc_5cm", 1.0), ("acc_5cm_without_prior", 0.0)):
            hits = []
            for batch in held_out:
                depth = halved(batch["depth"][:, None])
                error = estimate(model, prior, batch, share).log_depths[-1].exp() - depth
                close = error.abs() * batch["near_m"].view(-1, 1, 1, 1) < 0.05
                hits.append(mean_over(close, depth > 0))
            scores[name] = float(torch.stack(hits).mean())
        return scores

    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.to(memory_format=torch.channels_last)
        elif isinstance(module, torch.nn.Conv3d | torch.nn.ConvTranspose3d):
            module.to(memory_format=torch.channels_last_3d)
    torch.backends.cudnn.benchmark = True
    fit("stereo", model, losses_from, validate, run)
