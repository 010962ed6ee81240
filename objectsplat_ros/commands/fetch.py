"""Download the pretrained models, so that mapping works with no network.

They go to the Hugging Face cache, or with --to into folders that can be copied to a robot.
"""

import argparse
from pathlib import Path

from objectsplat_ros.errors import UserError
from objectsplat_ros.hub import REVISIONS
from objectsplat_ros.settings.flags import add_settings_arguments, settings_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--to", type=Path, metavar="DIR", help="folder for a copy of each model")
    add_settings_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from huggingface_hub import snapshot_download

    settings = settings_from(args)
    models = {
        "stereo.prior_model": settings.stereo.prior_model,
        "objects.box_model": settings.objects.box_model,
        "objects.mask_model": settings.objects.mask_model,
        "objects.name_model": settings.objects.name_model,
    }
    for setting, name in models.items():
        if Path(name).is_dir():
            print(f"{setting}: {name}")
            continue
        folder = args.to.resolve() / setting.partition(".")[2] if args.to else None
        try:
            path = snapshot_download(
                name,
                revision=REVISIONS.get(name),
                allow_patterns=["*.json", "*.safetensors", "merges.txt"],
                local_dir=folder,
            )
        except (OSError, ValueError) as error:
            raise UserError(
                f"The model '{name}' could not be downloaded ({str(error).splitlines()[0]}). "
                f"Check the network and {setting}."
            ) from error
        if not any(Path(path).glob("*.safetensors")):
            raise UserError(
                f"'{name}' has no safetensors weights. Check the network and {setting}."
            )
        print(f"{setting}: {path}")
