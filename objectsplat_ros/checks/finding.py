"""One line of the doctor's answer."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    level: Literal["ok", "skip", "warn", "FAIL"]  # skip: not checked; FAIL: mapping will not work
    subject: str
    text: str

    def __str__(self) -> str:
        return f"{self.level:<5} {self.subject:<13} {self.text}"
