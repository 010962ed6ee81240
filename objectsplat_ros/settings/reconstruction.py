"""Settings of stereo and of QuickSplat's loop."""

from dataclasses import dataclass

from objectsplat_ros.settings.declare import setting


@dataclass(frozen=True)
class StereoSettings:
    views: int = setting(6, "Keyframes that each keyframe is matched with.", limits=(1, 12))
    delay: int = setting(
        4, "Later keyframes that a keyframe waits for before stereo.", limits=(0, 8), realtime=2
    )
    planes: int = setting(
        160, "Depths that are tried at each pixel.", limits=(16, 256), realtime=128
    )
    prior_every: int = setting(
        1,
        "The image prior guides one keyframe in so many, and those give the surface. 0 = no prior.",
        limits=(0, 8),
        realtime=4,
    )
    prior_model: str = setting(
        "facebook/dinov2-small", "The image prior's backbone: a name on the hub, or a folder."
    )


@dataclass(frozen=True)
class SplatSettings:
    initializer: bool = setting(
        True, "Use the learned initializer; else seed from points.", realtime=False
    )
    densifier: bool = setting(True, "Use the learned densifier in the first two steps.")
    steps: int = setting(
        1, "Steps T of the learned densifier and optimizer.", limits=(0, 5), realtime=0
    )
    refine_iterations: int = setting(
        16, "Adam iterations for each region update.", limits=(0, 2000), realtime=0
    )
