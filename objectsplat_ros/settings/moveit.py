"""Settings of the bridge to MoveIt's planning scene."""

from dataclasses import dataclass

from objectsplat_ros.settings.declare import setting


@dataclass(frozen=True)
class MoveItSettings:
    shape: str = setting(
        "hull",
        "Collision shape of an object. Structure and background are always meshes.",
        choices=("box", "hull", "mesh"),
    )
    triangles: int = setting(1000, "Most triangles in one collision mesh.", limits=(50, 100_000))
    padding_m: float = setting(0.0, "Margin added around every shape.", limits=(0.0, 1.0))
    period_s: float = setting(1.0, "Time between two updates of the scene.", limits=(0.1, 600.0))
