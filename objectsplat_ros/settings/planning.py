"""Settings of what planners get: free space, the occupancy grid and distances."""

from dataclasses import dataclass

from objectsplat_ros.settings.declare import setting


@dataclass(frozen=True)
class PlanningSettings:
    radius_m: float = setting(
        0.2, "The robot's radius: the clearance of a goal, and half its track.", limits=(0.01, 3.0)
    )
    band_high_m: float = setting(
        1.5, "The robot's height. Whatever is seen up to it blocks.", limits=(0.0, 10.0)
    )
    band_low_m: float = setting(
        0.05, "The step that the robot can take, up or down.", limits=(0.0, 10.0)
    )
    slope_deg: float = setting(8.0, "The slope that the robot can drive on.", limits=(0.0, 45.0))
    base: str = setting(
        "auto",
        "A wheeled base frees the ground that it drives over; a carried one does not. "
        "auto is wheeled where the ground keeps being seen just under the base.",
        choices=("auto", "wheeled", "carried"),
    )
    find_floor: bool = setting(True, "Find the floor's height in the map; else use floor_z_m.")
    floor_z_m: float = setting(
        0.0, "The floor's height in the map frame, if find_floor is off.", limits=(-1e4, 1e4)
    )
    max_distance_m: float = setting(
        2.0, "Distances to the surface are capped at this.", limits=(0.01, 10.0)
    )
