"""Keeps the contacts that users allow in MoveIt's collision matrix. A REMOVE erases an object's
entry, though the object may only be withheld, or live on under another id."""

from collections.abc import Collection, Mapping

from moveit_msgs.msg import AllowedCollisionEntry, AllowedCollisionMatrix

_ANYTHING = ""  # stands for the default entry, which allows every contact


class Allowances:
    def __init__(self) -> None:
        self._owed: dict[str, set[str]] = {}  # what each name may touch, until the scene says so
        self._granted: list[str] = []

    def note(self, matrix: AllowedCollisionMatrix, leaving: Collection[str]) -> None:
        for name in leaving:
            self._owe(name, _allowed(matrix, name))

    def inherit(self, matrix: AllowedCollisionMatrix, source: str, target: str) -> None:
        self._owe(target, self._owed.pop(source, set()) | _allowed(matrix, source))
        for others in self._owed.values():
            if source in others:
                others.add(target)

    def keep_only(self, names: Collection[str]) -> None:
        self._owed = {name: others for name, others in self._owed.items() if name in names}

    def restored(
        self, matrix: AllowedCollisionMatrix, present: Collection[str]
    ) -> AllowedCollisionMatrix | None:
        """The matrix with what is owed to the names that are present, or None if it has that."""
        self._granted = [name for name in self._owed if name in present]
        lacking = {name: self._owed[name] - _allowed(matrix, name) for name in self._granted}
        lacking = {name: others - {name} for name, others in lacking.items() if others - {name}}
        return _allowing(matrix, lacking) if lacking else None

    def confirm(self) -> None:
        """MoveIt has what `restored` gave. From here on, users may take it back."""
        for name in self._granted:
            self._owed.pop(name, None)
        self._granted = []

    def _owe(self, name: str, others: set[str]) -> None:
        if others:
            self._owed.setdefault(name, set()).update(others)


def _defaults(matrix: AllowedCollisionMatrix) -> dict[str, bool]:
    return dict(zip(matrix.default_entry_names, matrix.default_entry_values, strict=False))


def _allowed(matrix: AllowedCollisionMatrix, name: str) -> set[str]:
    names = matrix.entry_names
    row = matrix.entry_values[names.index(name)].enabled if name in names else ()
    others = {other for other, enabled in zip(names, row, strict=False) if enabled}
    return others | {_ANYTHING} if _defaults(matrix).get(name) else others


def _allowing(
    matrix: AllowedCollisionMatrix, pairs: Mapping[str, set[str]]
) -> AllowedCollisionMatrix:
    """The whole matrix, as one in a diff replaces the scene's."""
    defaults = _defaults(matrix) | {name: True for name in pairs if _ANYTHING in pairs[name]}
    known = len(matrix.entry_names)
    added = set(pairs).union(*pairs.values()) - {_ANYTHING, *matrix.entry_names}
    names = [*matrix.entry_names, *sorted(added)]

    def enabled(row: int, column: int) -> bool:
        first, second = names[row], names[column]
        if second in pairs.get(first, ()) or first in pairs.get(second, ()):
            return True
        if row < known and column < known:
            return matrix.entry_values[row].enabled[column]
        # A new entry must not overrule the defaults that held for its pair.
        given = [defaults[name] for name in (first, second) if name in defaults]
        return bool(given) and all(given)

    span = range(len(names))
    return AllowedCollisionMatrix(
        entry_names=names,
        entry_values=[AllowedCollisionEntry(enabled=[enabled(i, j) for j in span]) for i in span],
        default_entry_names=list(defaults),
        default_entry_values=list(defaults.values()),
    )
