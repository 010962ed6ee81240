"""How a setting is declared: default, description and valid values in one place."""

from dataclasses import field
from typing import Any, TypeVar

T = TypeVar("T")


def setting(
    default: T,
    description: str,
    *,
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
    realtime: T | None = None,
) -> T:
    """A dataclass field. `default` is the quality profile's value; `realtime` replaces it there."""
    metadata: dict[str, Any] = {
        "description": description,
        "limits": limits,
        "choices": choices,
        "realtime": realtime,
    }
    return field(default=default, metadata=metadata)
