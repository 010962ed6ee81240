"""Settings of what planners get: free space, the occupancy grid and distances."""

from dataclasses import dataclass

from objectsplat_ros.settings.declare import setting


@dataclass(frozen=True)
class PlanningSettings:
    band_low_m: float = setting(
        0.15, "Height above the floor at which obstacles begin to count.", limits=(0.0, 10.0)
    )
    band_high_m: float = setting(
        1.2, "Height above the floor at which they stop counting: the robot's.", limits=(0.0, 10.0)
    )
