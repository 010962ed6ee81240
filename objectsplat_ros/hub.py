"""Pretrained models, from the Hugging Face hub or from a folder."""

from pathlib import Path
from typing import Any

from objectsplat_ros.errors import UserError

# Saved maps and the shipped vocabulary hold embeddings, which only these weights can be compared
# with. Other models follow their main branch.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/sam2.1-hiera-tiny": "de431c4043854a71d8101e17995dfe596bf101a5",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
}


def local_folder(name: str) -> Path | None:
    """Where a model's weights are on this machine. Nothing is downloaded."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return Path(name)
    try:
        weights = try_to_load_from_cache(name, "model.safetensors", revision=REVISIONS.get(name))
    except ValueError:  # a path, and not a name on the hub
        return None
    return Path(weights).parent if isinstance(weights, str) else None


def load_model(kind: Any, name: str, **options: Any) -> Any:
    """A network with all of its weights. transformers would make missing ones up at random."""
    from safetensors import SafetensorError

    try:
        # The other format is a pickle.
        model, loading = load_pretrained(
            kind, name, use_safetensors=True, output_loading_info=True, **options
        )
    except SafetensorError as error:
        raise UserError(
            f"The weights of '{name}' are damaged ({error}). Delete the model from its folder or "
            "from the Hugging Face cache, and run `objectsplat fetch`."
        ) from error
    if loading["missing_keys"]:
        raise UserError(
            f"The model '{name}' is not a {kind.__name__}: it lacks "
            f"{len(loading['missing_keys'])} weights. Check the objects.*_model settings."
        )
    return model


def load_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """Call `loader.from_pretrained`, without touching the network once the files are cached."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    options["revision"] = REVISIONS.get(name, "main")
    try:
        return loader.from_pretrained(name, local_files_only=True, **options)
    except OSError:
        pass
    try:
        return loader.from_pretrained(name, **options)
    except OSError as error:
        raise _unavailable(name) from error


def load_tensors(name: str) -> dict[str, Any]:
    """A model's weights alone, which spares importing transformers."""
    from huggingface_hub import hf_hub_download
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        folder = local_folder(name)
        if folder:
            return load_file(folder / "model.safetensors")
        return load_file(hf_hub_download(name, "model.safetensors", revision=REVISIONS.get(name)))
    except (OSError, ValueError, SafetensorError) as error:
        raise _unavailable(name) from error


def _unavailable(name: str) -> UserError:
    return UserError(
        f"The model '{name}' is not a whole folder, is not cached and could not be downloaded. "
        "Run `objectsplat fetch` while online, or name a folder that holds it."
    )
