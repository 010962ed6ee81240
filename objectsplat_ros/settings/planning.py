"""Settings of what planners get: free space, the occupancy grid and distances."""

from dataclasses import dataclass

from objectsplat_ros.settings.declare import setting


@dataclass(frozen=True)
class PlanningSettings:
    band_low_m: float = setting(
        0.15, "Height above the floor at which obstacles begin to count.", limits=(0.0, 10.0)
    )
    band_high_m: float = setting(
        1.5, "Height above the floor at which they stop counting: the robot's.", limits=(0.0, 10.0)
    )
    find_floor: bool = setting(True, "Find the floor's height in the map; else use floor_z_m.")
    floor_z_m: float = setting(
        0.0, "The floor's height in the map frame, if find_floor is off.", limits=(-1e4, 1e4)
    )
    max_distance_m: float = setting(
        2.0, "Distances to the surface are capped at this.", limits=(0.01, 10.0)
    )
