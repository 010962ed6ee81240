"""All settings, in their groups."""

from dataclasses import dataclass, field

from objectsplat_ros.settings.declare import setting
from objectsplat_ros.settings.input import InputSettings
from objectsplat_ros.settings.mapping import MapSettings
from objectsplat_ros.settings.moveit import MoveItSettings
from objectsplat_ros.settings.node import NodeSettings
from objectsplat_ros.settings.objects import ObjectSettings
from objectsplat_ros.settings.planning import PlanningSettings
from objectsplat_ros.settings.reconstruction import SplatSettings, StereoSettings

PROFILES = ("quality", "realtime")


@dataclass(frozen=True)
class Settings:
    profile: str = setting("quality", "Effort; it picks the other defaults.", choices=PROFILES)
    device: str = setting(
        "auto",
        "Where to compute. auto is CUDA where there is one.",
        choices=("auto", "cpu", "cuda"),
    )
    weights: str = setting(
        "", "Folder with networks from `objectsplat train`; empty uses the shipped ones."
    )
    input: InputSettings = field(default_factory=InputSettings)
    map: MapSettings = field(default_factory=MapSettings)
    stereo: StereoSettings = field(default_factory=StereoSettings)
    splat: SplatSettings = field(default_factory=SplatSettings)
    objects: ObjectSettings = field(default_factory=ObjectSettings)
    planning: PlanningSettings = field(default_factory=PlanningSettings)
    node: NodeSettings = field(default_factory=NodeSettings)
    moveit: MoveItSettings = field(default_factory=MoveItSettings)
