"""Settings that only the live nodes have."""

from dataclasses import dataclass

from objectsplat_ros.settings.declare import setting


@dataclass(frozen=True)
class NodeSettings:
    autostart: bool = setting(
        True, "Configure and activate at start-up. False leaves that to a lifecycle manager."
    )
    reliability: str = setting(
        "auto",
        "Quality of service of the inputs. auto is reliable where every publisher is.",
        choices=("auto", "reliable", "best_effort"),
    )
    queue_size: int = setting(
        8, "Keyframes that may wait for mapping before some are skipped.", limits=(2, 1000)
    )
    flush_after_s: float = setting(
        0.7, "Map the waiting keyframes once no new one has come for this long.", limits=(0.1, 60.0)
    )
    publish_period_s: float = setting(
        0.2, "Shortest time between two updates of the outputs.", limits=(0.0, 600.0)
    )
    map_path: str = setting(
        "", "Map file to resume from at start-up, and to save to periodically and on shutdown."
    )
    autosave_period_s: float = setting(
        60.0,
        "Time between saves of a changing map, to map_path or by `objectsplat map`.",
        limits=(0.5, 86400.0),
    )
