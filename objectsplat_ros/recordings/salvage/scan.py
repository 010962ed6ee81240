"""What the scan of any format gives, and the account of a file that is drawn from it."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from objectsplat_ros.sensors.messages import SECOND_NS

_LISTED = 4  # places, and topics


class Entry(NamedTuple):
    topic: str
    kind: str
    recorded_ns: int
    data: bytes  # empty if the topic was not asked for


class Gap(NamedTuple):
    """Something is unreadable here."""

    messages: int = 0  # that were lost, if the scan can tell


class Scanner(Protocol):
    def promised(self) -> Counter[str]:
        """Messages by topic according to the file's index. Empty if it has none."""

    def scan(self, topics: Collection[str]) -> Iterator[Entry | Gap]:
        """Every message, in the file's order. Several scans may run side by side."""

    def close(self) -> None: ...


def absolute(topic: str) -> str:
    return "/" + topic.strip("/") if topic else ""


@dataclass
class Inventory:
    types: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    promised: Counter[str] = field(default_factory=Counter)
    holes: list[tuple[int | None, int]] = field(default_factory=list)  # the times on either side
    skipped: int = 0
    first_ns: int = 0
    last_ns: int | None = None
    cut_off: bool = False

    @classmethod
    def of(cls, scanner: Scanner) -> "Inventory":
        found = cls(promised=scanner.promised())
        for item in scanner.scan(()):
            if isinstance(item, Gap):
                found.cut_off = True
                found.skipped += item.messages
                continue
            if found.cut_off:
                found.holes.append((found.last_ns, item.recorded_ns))
            if found.last_ns is None:
                found.first_ns = item.recorded_ns
            found.last_ns, found.cut_off = item.recorded_ns, False
            found.types[item.topic] = item.kind
            found.counts[item.topic] += 1
        return found

    @property
    def intact(self) -> bool:
        return not (self.holes or self.cut_off or self.promised - self.counts)

    def damage(self, name: str) -> str | None:
        """Where messages were lost, and how many. Damage to an index alone loses none."""
        lost = self.promised - self.counts
        if self.intact or (self.promised and not lost):
            return None
        if self.last_ns is None:
            return f"{name} is damaged: none of it is readable."
        sentences = [f"{name} is {'damaged' if self.holes else 'cut off or damaged'}."]
        if self.holes:
            places = [self._place(*hole) for hole in self.holes]
            sentences.append(f"It is unreadable {_listed(places)}.")
        if self.cut_off:
            sentences.append(
                f"What is readable ends after {self._after(self.last_ns)}, "
                f"at time {self.last_ns / SECOND_NS:.3f}."
            )
        if lost:
            # The rarer a topic's messages, the more each matters.
            order = sorted(lost, key=self.promised.__getitem__)
            shares = [f"{lost[topic]} of {self.promised[topic]} on {topic}" for topic in order]
            sentences.append(f"Messages lost: {lost.total()}, being {_listed(shares)}.")
        elif self.skipped:
            sentences.append(f"Messages lost: {self.skipped}.")
        return " ".join(sentences)

    def _place(self, before_ns: int | None, after_ns: int) -> str:
        if before_ns is None:
            return f"before time {after_ns / SECOND_NS:.3f}"
        return f"from {self._after(before_ns)} to {self._after(after_ns)}"

    def _after(self, time_ns: int) -> str:
        return f"{(time_ns - self.first_ns) / SECOND_NS:.2f} s"


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more
