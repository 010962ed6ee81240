"""Rooms, supports and the boxes of small things, against the truth of generated scenes.

The masks are made from the true ones, so that the segmenter's faults are not counted here.
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np
from scene_tools import print_table

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.frames import Frame, Masks
from objectsplat_ros.mapper import Mapper
from objectsplat_ros.settings.load import load_settings
from objectsplat_ros.synthetic import materials, motion
from objectsplat_ros.synthetic.building import lay_out
from objectsplat_ros.synthetic.shapes import Piece
from objectsplat_ros.synthetic.tours import Tour, building_loop

TABLE_M, TABLE_AT = 0.74, np.array([3.0, 3.0, 0.0])
HANGING = ("picture", "switch", "television", "radiator", "shelf", "window")


def mapped(tour, with_depth, each=lambda mapper: None, segmented_every=1, flawed=False):
    mapper = Mapper(load_settings("realtime", overrides={"objects.naming": False}))
    rng, names = np.random.default_rng(0), dict(enumerate(tour.scene.names))
    for n, (color, depth_m, ids) in enumerate(tour.views(1 if with_depth else 2)):
        noisy_m = depth_m + rng.normal(size=ids.shape) * 0.002 * np.maximum(depth_m, depth_m**2)
        depth_m = noisy_m.astype(np.float32) if with_depth else None
        pose, stamp_ns = tour.world_from_camera[n], (n + 1) * 10**8
        mapper.add_frame(Frame(stamp_ns, "map", tour.camera, color, pose, np.eye(4), depth_m))
        if n % segmented_every == 0:
            ids = _spoiled(rng, ids, tour.scene) if flawed else ids
            # Each name holds its instance, by which the map's objects are matched to the truth.
            mapper.add_masks(Masks(stamp_ns, ids, _tagged(names)))
        each(mapper)
    mapper.finish()
    return mapper


def _spoiled(rng, ids, scene):
    """At half the resolution, up to two pixels aside, and each object's rim a pixel off."""
    ids, rim = np.roll(ids, rng.integers(-2, 3, 2), (0, 1)), np.ones((2, 2), np.uint8)
    table = scene.names.index("table")
    for instance in np.unique(ids[ids > table]):
        own, change = (ids == instance).view(np.uint8), rng.choice([cv2.erode, cv2.dilate])
        ids = np.where(change(own, rim) > 0, instance, np.where(own, table, ids))
    return ids[::2, ::2]


def _tagged(names):
    plain = ("wall", "floor", "ceiling")
    return {i: name if name in plain else f"{i} {name}" for i, name in names.items()}


def by_instance(objects):
    """The largest object of each true instance."""
    things = sorted((each for each in objects if each.name[0].isdigit()), key=lambda o: o.points)
    return {int(each.name.split()[0]): each for each in things}


def vertices_of(scene):
    corners = scene.tree.triangles.reshape(-1, 3, 3).copy()
    corners[:, 1:] += corners[:, :1]
    return {i: corners[scene.instance_of == i].reshape(-1, 3) for i in range(1, len(scene.names))}


def true_support(scene, vertices, instance):
    """A name, and whether it is within shelves. None where the scene does not say."""
    own = vertices[instance]
    bottom_m, centre = own[:, 2].min(), (own.min(axis=0) + own.max(axis=0))[:2] / 2
    if scene.names[instance] in HANGING:
        return "wall", False
    if bottom_m < 0.005 and scene.names[instance] not in ("door", "door frame", "pipe"):
        return "floor", False
    for other, points in vertices.items():
        level = points[abs(points[:, 2] - bottom_m) < 1e-4, :2]
        is_under = len(level) and points[:, 2].min() < 0.2 and scene.kinds[other] == "object"
        if is_under and cv2.pointPolygonTest(cv2.convexHull(level), centre.tolist(), False) > 0:
            roofed = scene.names[other] == "shelves" and points[:, 2].max() > own[:, 2].max()
            return (f"{other} {scene.names[other]}", roofed) if other != instance else None
    return None


def building(seed, rooms, out):
    tour, spent_s = building_loop(seed, rooms, Pinhole(192, 144, 123.0, 123.0, 95.5, 71.5)), []

    def publish(mapper):
        scene = mapper.map
        scene.labels.listing.objects(scene.placement.origin)
        started_s = time.process_time()
        scene.graph.update(scene.placement.origin, lazy=True)
        spent_s.append(time.process_time() - started_s)

    mapper = mapped(tour, True, publish, segmented_every=2)
    if out:
        mapper.save(out / f"building_{seed}" / "map.osplat")
    rng, vertices = np.random.default_rng(seed), vertices_of(tour.scene)
    _, laid = lay_out(rng, *(rng.uniform(5.8, 7, count) for count in rooms))
    listed = {each.id: each for each in mapper.map.objects()}

    def true_room(xy):
        return int(np.argmin([abs(xy - xy.clip(r.low[:2], r.high[:2])).sum() for r in laid]))

    homes = {room.id: true_room(room.center[:2]) for room in mapper.map.rooms()}
    housed, held, within = [], [], []
    for instance, item in by_instance(listed.values()).items():
        if tour.scene.names[instance] != "door frame":
            housed.append(homes.get(item.room) == true_room(vertices[instance].mean(axis=0)[:2]))
        if truth := true_support(tour.scene, vertices, instance):
            found = listed[item.rests_on].name if item.rests_on else ""
            held.append(found == truth[0] or (truth[0] == "floor" and found.endswith("rug")))
            within.append((truth[1], item.inside > 0))
    (truly, called), quarters = np.transpose(within), np.array_split(spent_s, 4)
    return [
        f"{rooms[0]}x{rooms[1]}, seed {seed}",
        f"{len(homes)}, in {len(set(homes.values()))} of {len(laid)}",
        f"{sum(housed)} of {len(housed)}",
        f"{sum(held)} of {len(held)}",
        f"{sum(truly & called)} of {sum(truly)}; {sum(called & ~truly)}",
        f"{quarters[1].mean() * 1e3:.1f}; {quarters[3].mean() * 1e3:.1f}",
    ]


def laid_table(seed):
    """Boxes, cans and bottles, of 5 cm and more, seen along a quarter circle from 1.2 m."""
    rng = np.random.default_rng(seed)
    builder, _ = lay_out(rng, np.array([5.0]), np.array([5.0]))
    top = Piece("table").block(1.3, 0.9, 0, TABLE_M, materials.material(rng, "board"))
    builder.add(top, TABLE_AT)
    for n, (i, j) in enumerate(np.ndindex(4, 3)):
        finish, (width, depth, height) = (
            materials.material(rng, "thing"),
            rng.uniform(0.05, 0.13, 3),
        )
        if n < 2:
            width = depth = height = 0.05
        piece = Piece(("box", "can", "bottle")[n % 3])
        if piece.name == "box":
            piece.block(width, depth, 0, height, finish)
        elif piece.name == "can":
            piece.drum(width / 2, 0, height, finish)
        else:
            profile = np.array([(1, 0), (1, 0.3), (1, 0.6), (0.4, 0.8), (0.4, 1), (0, 1)])
            piece.lathe(profile * (min(width, 0.08) / 2, height + 0.1), finish)
        place = np.append(np.array([i - 1.5, j - 1]) * 0.29 + rng.uniform(-0.03, 0.03, 2), TABLE_M)
        builder.add(piece, TABLE_AT + place, rng.uniform(0, np.pi))
    angles = np.linspace(0, np.pi / 2, 24) + rng.uniform(0, 2 * np.pi)
    ring = TABLE_AT[:2] + 1.05 * np.column_stack([np.cos(angles), np.sin(angles)])
    track = np.column_stack([ring, 1.35 + 0 * angles, angles + np.pi, 0 * angles - 0.6, 0 * angles])
    camera = Pinhole(320, 240, 240.0, 240.0, 159.5, 119.5)
    return Tour(
        builder.finish(materials.texels(rng)), camera, motion.poses_at(track, angles, angles)
    )


def face_error_m(item, points):
    """How far the worst face of the box is from touching the true object."""
    local = (points - item.map_from_box[:3, 3]) @ item.map_from_box[:3, :3]
    return abs(np.array([-local.min(axis=0), local.max(axis=0)]) - item.size_m / 2).max()


def small_things(seeds, with_depth, flawed, out):
    errors_mm, count = {"anchors": [], "fitted": []}, 0
    for seed in seeds:
        tour = laid_table(seed)
        mapper = mapped(tour, with_depth, segmented_every=3, flawed=flawed)
        if out:
            mapper.save(out / f"table_{seed}_{'depth' if with_depth else 'rgb'}" / "map.osplat")
        scene, vertices = mapper.map, vertices_of(tour.scene)
        rough = by_instance(scene.labels.listing.objects(scene.placement.origin))
        things = [i for i, name in enumerate(tour.scene.names) if name in ("box", "can", "bottle")]
        count += len(things)
        for kind, found in (("anchors", rough), ("fitted", by_instance(scene.objects()))):
            errors = (face_error_m(found[i], vertices[i]) for i in things if i in found)
            errors_mm[kind] += [1e3 * error for error in errors]
    return [
        ("Depth" if with_depth else "RGB") + (", flawed masks" if flawed else ", true masks"),
        f"{len(errors_mm['fitted'])} of {count}",
        *(f"{np.median(each):.0f}; {np.quantile(each, 0.9):.0f}" for each in errors_mm.values()),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("rooms", "boxes"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--rooms", type=int, nargs=2, default=(3, 2))
    parser.add_argument("--flawed", action="store_true", help="spoil the masks of the boxes")
    parser.add_argument("--out", type=Path, help="folder to keep the maps in")
    args = parser.parse_args()
    if args.what == "rooms":
        heads = ["Building", "Rooms found", "Right room", "Right support", "Inside; falsely"]
        heads.append("ms a keyframe, second quarter; last")
        rows = [building(seed, tuple(args.rooms), args.out) for seed in args.seeds]
    else:
        heads = ["Input", "Listed", "Worst face in mm, from anchors: median; 90%", "Fitted"]
        rows = [small_things(args.seeds, depth, args.flawed, args.out) for depth in (True, False)]
    print_table([heads, *rows])


if __name__ == "__main__":
    main()
