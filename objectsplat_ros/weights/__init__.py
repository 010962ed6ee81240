"""The trained networks that ship with the package."""

from pathlib import Path
from typing import TypeVar

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from objectsplat_ros.errors import UserError

Network = TypeVar("Network", bound=nn.Module)


def load_weights(network: Network, name: str, folder: str = "") -> Network:
    """Fill `network` from NAME.safetensors in `folder`, or else from the shipped file."""
    if folder and not any(Path(folder).expanduser().glob("*.safetensors")):
        raise UserError(f"{folder} holds no weights. Name the --out folder of `objectsplat train`.")
    path = Path(folder).expanduser() / f"{name}.safetensors"
    if not folder or not path.exists():
        path = Path(__file__).parent / path.name
    try:
        network.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise UserError(
            f"{path} does not hold weights for this version's {name} network. "
            "Train it again, or delete it to use the shipped one."
        ) from error
    return network.eval()
