"""The analytic scene as a bag with depth and masks, and as a result folder with no mapper."""

import numpy as np
from support import recordings as rec
from support import scenes

from objectsplat_ros.core.snapshot import CLOUD, Mesh
from objectsplat_ros.recordings.bag_writer import image_message
from objectsplat_ros.results import ply

MASKS = "/camera/color/instances"
TIMES_S = np.arange(10) * 0.2


def renumbered(ids, rng):
    return np.append(0, rng.permutation(int(ids.max())) + 1)[ids].astype(np.uint16)


def masks(times_s=TIMES_S, topic=MASKS):
    """Numbered afresh in every frame."""
    rng, events = np.random.default_rng(0), []
    for time_s in times_s:
        ids = scenes.true_ids(rec.SCENE, scenes.CAMERA, rec.map_from_camera(time_s))
        message = image_message(rec.ns(time_s), rec.OPTICAL, renumbered(ids, rng))
        events.append(rec.Event(time_s + 0.01, topic, message))
    return events


def drive(**options):
    return rec.drive(len(TIMES_S), camera=scenes.CAMERA, **options)


def true_mesh(scene=rec.SCENE, steps=25):
    """Each face as a lattice of triangles that face free space, labelled with the true ids."""
    lattice = np.stack(np.meshgrid(*[np.linspace(0, 1, steps + 1)] * 2, indexing="ij"), -1)
    corner = np.arange((steps + 1) ** 2).reshape(steps + 1, -1)[:-1, :-1].reshape(-1, 1)
    upward = np.vstack([corner + np.array([0, steps + 1, 1]), corner + np.array([1, 1, 2])])
    upward[len(corner) :, 1:] += steps
    vertices, triangles, labels = [], [], []
    for box in (scene.room, *scene.boxes):
        for axis, side in np.ndindex(3, 2):
            shares = np.roll(np.insert(lattice.reshape(-1, 2), 0, side, axis=1), axis, axis=1)
            faces = upward if bool(side) != (box is scene.room) else upward[:, ::-1]
            triangles.append(faces + len(vertices) * len(shares))
            vertices.append(box.low + shares * np.subtract(box.high, box.low))
            labels += [box.id or 1 + 2 * axis + side] * len(shares)
    labels = np.array(labels, np.uint32)
    colors = np.rint(255 * (0.55 + 0.2 * np.sin(labels[:, None] * np.array([1.3, 2.9, 4.7]))))
    completed = np.zeros(len(labels), bool)
    return Mesh(np.vstack(vertices), np.vstack(triangles), colors.astype("u1"), labels, completed)


def as_cloud(mesh):
    cloud = np.zeros(len(mesh.vertices), CLOUD)
    cloud["position"], cloud["color"], cloud["label"] = mesh.vertices, mesh.colors, mesh.labels
    return cloud


def write_result(folder, mesh):
    folder.mkdir(parents=True)
    ply.write_mesh(folder / "mesh.ply", mesh)
    ply.write_cloud(folder / "cloud.ply", as_cloud(true_mesh(steps=80)))
    return folder
