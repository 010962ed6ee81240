"""What each stage of `objectsplat train` does. Every stage skips the work that it finds done."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from objectsplat_ros.depth.guide import Guide
from objectsplat_ros.depth.prior import Prior
from objectsplat_ros.depth.refiner import DepthRefiner
from objectsplat_ros.device import choose_device
from objectsplat_ros.errors import UserError
from objectsplat_ros.quicksplat.networks import Initializer, Refiners
from objectsplat_ros.settings.tree import Settings
from objectsplat_ros.training import generate
from objectsplat_ros.training.fit import Run
from objectsplat_ros.training.guide_stage import train_guide, write_evidence
from objectsplat_ros.training.measure import write_regions
from objectsplat_ros.training.prior_stage import train_prior, write_features
from objectsplat_ros.training.refiner_stage import train_refiner, write_cues
from objectsplat_ros.training.rooms import listed
from objectsplat_ros.training.splat_stages import train_initializer, train_refiners
from objectsplat_ros.weights import Network, load_weights

RATE, FINE_TUNING_RATE = 4e-3, 5e-4
STILLS_PER_ROOM = 10  # rooms of stills, for each room of keyframes


class Trainer:
    def __init__(self, args: argparse.Namespace, settings: Settings) -> None:
        if not args.minutes > 0:
            raise UserError("--minutes must be above 0.")
        if args.rate is not None and not 0 < args.rate < 1:
            raise UserError("--rate must be between 0 and 1.")
        self._args, self._settings = args, settings
        self._device = choose_device(settings.device)
        names = "rooms", "stills", "cues", "features", "evidence", "regions"
        folders = [args.out / name for name in names]
        self._rooms, self._stills, self._cues, self._features, *later = folders
        self._evidence, self._regions = later
        rate = args.rate or (FINE_TUNING_RATE if args.fine_tune else RATE)
        self._run = Run(
            args.out, self._device, args.seed, args.steps, args.minutes, rate, args.workers
        )
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        torch.set_float32_matmul_precision("high" if self._device.type == "cuda" else "highest")

    def rooms(self) -> None:
        args = self._args
        for bag in args.bag:
            from objectsplat_ros.training.from_bag import write_recorded  # needs rosbags

            write_recorded(bag, self._settings, self._rooms, args.views)
        furniture = generate.converted_furniture(args.furniture, args.out)
        device = self._device.type
        job = partial(generate.write_generated, self._rooms, args.views, furniture, device)
        generate.in_parallel(job, range(args.seed, args.seed + args.rooms), args.workers, "rooms")

    def stills(self) -> None:
        args = self._args
        furniture = generate.converted_furniture(args.furniture, args.out)
        job = partial(generate.write_stills, self._stills, furniture, self._device.type)
        count = STILLS_PER_ROOM * args.rooms
        generate.in_parallel(job, range(args.seed, args.seed + count), args.workers, "stills")

    def doubt(self) -> None:
        job = partial(write_cues, self._cues, self._settings.stereo, self._args.seed)
        generate.in_parallel(job, listed(self._rooms), self._args.workers, "cues")
        train_refiner(self._start(DepthRefiner, "doubt"), self._cues, self._run)

    def prior(self) -> None:
        model, seed = self._settings.stereo.prior_model, self._args.seed
        job = partial(write_features, self._features, model, self._device, seed)
        generate.in_parallel(job, listed(self._stills), self._args.workers, "features")
        train_prior(self._start(Prior, "prior"), self._features, self._run)

    def guide(self) -> None:
        stereo, seed = self._settings.stereo, self._args.seed
        job = partial(write_evidence, self._evidence, stereo, self._weights_folder(), seed)
        draws = [(path, draw) for draw in range(self._args.draws) for path in listed(self._rooms)]
        generate.in_parallel(job, draws, self._args.workers, "evidence")
        train_guide(self._start(Guide, "guide"), self._evidence, self._run)

    def regions(self) -> None:
        stereo, seed = self._settings.stereo, self._args.seed
        job = partial(write_regions, self._regions, stereo, self._weights_folder(), seed)
        generate.in_parallel(job, listed(self._rooms), self._args.workers, "regions")

    def initializer(self) -> None:
        train_initializer(self._start(Initializer, "initializer"), self._regions, self._run)

    def refiners(self) -> None:
        initializer = load_weights(Initializer(), "initializer", self._weights_folder())
        train_refiners(
            self._start(Refiners, "refiners"),
            initializer.to(self._device),
            self._regions,
            replace(self._run, rate=self._run.rate / 3),  # the noise of each step adds up over five
        )

    def _start(self, kind: type[Network], name: str) -> Network:
        torch.manual_seed(self._args.seed)
        return (load_weights(kind(), name) if self._args.fine_tune else kind()).to(self._device)

    def _weights_folder(self) -> str:
        """A network that OUT does not hold is the shipped one."""
        out: Path = self._args.out
        return str(out) if any(out.glob("*.safetensors")) else ""
