"""Pretrained models, from the Hugging Face hub or from a folder."""

from typing import Any

from objectsplat_ros.errors import UserError


def load_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """Call `loader.from_pretrained`, without touching the network once the files are cached."""
    from transformers import PreTrainedModel
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if issubclass(loader, PreTrainedModel):
        options["use_safetensors"] = True  # the other format is a pickle
    try:
        return loader.from_pretrained(name, local_files_only=True, **options)
    except OSError:
        pass
    try:
        return loader.from_pretrained(name, **options)
    except OSError as error:
        raise UserError(
            f"The model '{name}' is not a folder, is not cached and could not be downloaded. "
            "Run `objectsplat fetch` while online, or name a folder that holds it."
        ) from error
