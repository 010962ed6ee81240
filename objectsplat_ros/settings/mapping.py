"""Settings of keyframes, voxels and memory."""

from dataclasses import dataclass

from objectsplat_ros.settings.declare import setting

MAX_VIEW_VOXELS = 1250  # the longest range at the default voxel, and a billion voxels in a view


@dataclass(frozen=True)
class MapSettings:
    voxel_m: float = setting(
        0.04,
        "Edge of a voxel, which holds one surfel and one cloud point. "
        f"A view that is over {MAX_VIEW_VOXELS} voxels deep is refused.",
        limits=(0.002, 0.5),
    )
    mesh_detail: int = setting(2, "Mesh cells along a voxel's edge.", limits=(1, 2), realtime=1)
    max_range_m: float = setting(
        8.0, "Surface further from the camera than this is left out.", limits=(0.1, 50.0)
    )
    keyframe_distance_m: float = setting(
        0.08, "Motion that makes a new keyframe.", limits=(0.001, 5.0)
    )
    keyframe_angle_deg: float = setting(8.0, "Turn that makes a new keyframe.", limits=(0.1, 90.0))
    keyframe_interval_s: float = setting(
        2.0, "With depth, a still camera makes a keyframe this often.", limits=(0.05, 3600.0)
    )
    keyframe_pixels: int = setting(
        512 * 384,
        "Pixels that a larger image is resized to.",
        limits=(32 * 32, 1280 * 960),
        realtime=320 * 240,
    )
    region_keyframes: int = setting(
        8, "New keyframes for each update of the surfels.", limits=(1, 32), realtime=3
    )
    depth_noise_m: float = setting(
        0.003, "The depth camera's error at 1 m; it grows with range.", limits=(0.0001, 0.1)
    )
    jump_m: float = setting(
        0.12,
        "A change of map -> odom that moves the camera further than this closes a loop.",
        limits=(0.005, 10.0),
    )
    memory_mb: int = setting(
        512,
        "Map data kept on the device and the host; the rest is paged to disk.",
        limits=(1, 1_000_000),
    )
    page_folder: str = setting("/var/tmp", "Folder on a real disk for paged map data.")
