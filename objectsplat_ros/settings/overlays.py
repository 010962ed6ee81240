"""The settings files that are installed with the package."""

from pathlib import Path

SHIPPED = Path(__file__).parents[1] / "config"


def find_overlay(path: Path) -> Path:
    """NAME and config/NAME mean the shipped overlay, unless the user has a file at that path."""
    shipped = SHIPPED / path.name
    is_short = path.parent in (Path(), Path("config"))
    return shipped if is_short and not path.exists() and shipped.is_file() else path
