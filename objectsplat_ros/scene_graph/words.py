"""The names that people give to objects."""

from objectsplat_ros.errors import UserError
from objectsplat_ros.objectgs.vocabulary import words_of

Words = tuple[str, ...]
MAX_NAME = 100  # characters


def fit_of_name(text: str, name: str) -> float:
    """For a name that a person gave. "dock" is a "charging dock", and less so a "dock lamp"."""
    wanted, words = words_of(text), words_of(name)
    starts = [n for n in range(len(words)) if words[n : n + len(wanted)] == wanted]
    return 0.0 if not wanted or not starts else 1.0 if words[-len(wanted) :] == wanted else 0.7


def checked_name(name: str) -> str:
    """With single spaces."""
    if len(name) > MAX_NAME:
        raise UserError(f"The name has {len(name)} characters. Give {MAX_NAME} at most.")
    name = " ".join(name.split())
    if not name.isprintable():
        raise UserError(f"The name {name!a} has characters that cannot be shown. Leave them out.")
    return name
