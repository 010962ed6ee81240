"""Settings from a profile, YAML files and overrides, checked against their declarations."""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache, reduce
from pathlib import Path
from typing import Any

from objectsplat_ros.errors import UserError
from objectsplat_ros.settings.files import read_settings_file
from objectsplat_ros.settings.tree import Settings

_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


@dataclass(frozen=True)
class Declaration:
    name: str  # dotted, such as map.voxel_m
    default: Any  # its type is the setting's: bool, int, float or str
    description: str
    limits: tuple[float, float] | None
    choices: tuple[str, ...] | None
    realtime: Any  # None where both profiles have the same default

    def default_in(self, profile: str) -> Any:
        differs = profile == "realtime" and self.realtime is not None
        return self.realtime if differs else self.default

    @property
    def valid_values(self) -> str:
        if self.choices:
            return "one of " + ", ".join(self.choices)
        kinds = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
        limits = " from {:.10g} to {:.10g}".format(*self.limits) if self.limits else ""
        return kinds[type(self.default)] + limits

    def parse(self, given: object) -> Any:
        """The value that `given` spells, in this setting's type."""
        value = _convert(given, type(self.default))
        if self.choices and isinstance(value, str):
            value = value.lower()
        if (
            value is None
            or (self.choices and value not in self.choices)
            or (self.limits and not self.limits[0] <= value <= self.limits[1])
        ):
            raise UserError(f"{self.name} cannot be {given!r:.80}. It must be {self.valid_values}.")
        return value


def _convert(given: object, kind: type) -> Any:
    if kind is str:
        return str(given) if isinstance(given, str | Path) else None
    if kind is bool:
        return _TRUTH.get(str(given).strip().lower())
    try:
        number = float(str(given))
    except ValueError:
        return None
    if not math.isfinite(number) or (kind is int and not number.is_integer()):
        return None
    return kind(number)


def _declarations(group: Any, prefix: str) -> Iterable[Declaration]:
    for member in fields(group):
        value = getattr(group, member.name)
        if is_dataclass(value):
            yield from _declarations(value, f"{member.name}.")
        else:
            yield Declaration(prefix + member.name, value, **member.metadata)


@cache
def describe() -> tuple[Declaration, ...]:
    """Every setting."""
    return tuple(_declarations(Settings(), ""))


def find(name: str) -> Declaration:
    """The declaration of a dotted name. An unknown name is refused with the nearest valid one."""
    for declaration in describe():
        if declaration.name == name:
            return declaration

    def likeness(candidate: str) -> float:
        spellings = ((name, candidate), (name.split(".")[-1], candidate.split(".")[-1]))
        return sum(difflib.SequenceMatcher(None, a[:80].lower(), b).ratio() for a, b in spellings)

    nearest = max((declaration.name for declaration in describe()), key=likeness)
    raise UserError(
        f"There is no setting {name!r:.80}. The nearest is {nearest}; "
        "`objectsplat settings` lists them all."
    )


def flatten(settings: Settings) -> dict[str, Any]:
    """Every value by its dotted name."""
    return {each.name: reduce(getattr, each.name.split("."), settings) for each in describe()}


def load_settings(
    profile: str = "quality",
    files: Iterable[str | Path] = (),
    overrides: Mapping[str, object] | None = None,
    base: Mapping[str, object] | None = None,
) -> Settings:
    """Later sources win: the profile's defaults, `base`, each file in turn, then the overrides.

    Files and overrides may also choose another profile.
    """
    values = {"profile": find("profile").parse(profile)}
    values |= {name: find(name).parse(given) for name, given in (base or {}).items()}
    groups = {each.name.split(".")[0] for each in describe() if "." in each.name}
    for path in files:
        for name, text, line in read_settings_file(Path(path)):
            if name in groups and not text:  # all of its entries are commented out
                continue
            try:
                values[name] = find(name).parse(text)
            except UserError as error:
                raise UserError(f"{path}, line {line}: {error}") from None
    for name, given in (overrides or {}).items():
        values[name] = find(name).parse(given)
    defaults = {each.name: each.default_in(values["profile"]) for each in describe()}
    settings = _build(defaults | values)
    if settings.planning.band_low_m >= settings.planning.band_high_m:
        raise UserError("The height band is empty. Set planning.band_low_m below band_high_m.")
    return settings


def _build(values: dict[str, Any]) -> Settings:
    settings = Settings()
    for name, value in values.items():
        group, _, member = name.partition(".")
        if member:
            value = replace(getattr(settings, group), **{member: value})
        settings = replace(settings, **{group: value})
    return settings
