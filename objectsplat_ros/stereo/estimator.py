"""Runs the stereo network on one keyframe and its sources."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import interpolate, max_pool2d

from objectsplat_ros.atlas.keyframe import Keyframe
from objectsplat_ros.settings.reconstruction import StereoSettings
from objectsplat_ros.stereo.layers import doubled
from objectsplat_ros.stereo.matching import Rig
from objectsplat_ros.stereo.network import Features, StereoNet
from objectsplat_ros.stereo.prior import Prior
from objectsplat_ros.stereo.sources import rig_arrays
from objectsplat_ros.weights import load_weights


@dataclass(frozen=True)
class Encoded:
    keyframe: Keyframe
    features: Features


class Estimator:
    def __init__(self, settings: StereoSettings, device: torch.device) -> None:
        self._device = device
        self._network = load_weights(StereoNet(), "stereo", settings.weights).to(device)
        self._prior = Prior(settings.prior_model, device) if settings.prior else None

    def _color(self, keyframe: Keyframe) -> torch.Tensor:
        return torch.tensor(keyframe.color, device=self._device).permute(2, 0, 1)[None] / 255

    @torch.no_grad()
    def encode(self, keyframe: Keyframe) -> Encoded:
        features = self._network.encoder(self._color(keyframe))
        # A zero feature matches nothing, as if the pixel were outside the image.
        hidden = torch.tensor(~keyframe.usable, device=self._device)[None, None].float()
        features.fine.mul_(1 - max_pool2d(hidden, 2))
        features.coarse.mul_(1 - max_pool2d(hidden, 4))
        return Encoded(keyframe, features)

    @torch.no_grad()
    def depth(
        self, reference: Encoded, sources: list[Encoded], relative: np.ndarray, near_m: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Depth and its expected error in metres; `relative` is each source_from_reference."""
        keyframe = reference.keyframe
        arrays = rig_arrays(keyframe.camera, keyframe.world_from_camera, relative, near_m)
        rig = Rig(**{k: torch.tensor(v[None], device=self._device) for k, v in arrays.items()})
        views = [view.features for view in (reference, *sources)]
        features = Features(
            torch.cat([view.fine for view in views])[None],
            torch.cat([view.coarse for view in views])[None],
            reference.features.look[None],
        )
        prior = self._prior(self._color(keyframe)) if self._prior else None
        estimate = self._network(features, rig, prior)
        log_depth = estimate.log_depths[-1]
        smooth, sharp = doubled(log_depth), interpolate(log_depth, scale_factor=2.0)
        depth = near_m * torch.where((smooth - sharp).abs() < 0.015, smooth, sharp).exp()
        sigma = depth * doubled(estimate.log_errors[-1]).exp()
        depth_m, sigma_m = torch.cat([depth, sigma])[:, 0].cpu().numpy()
        return depth_m, sigma_m
