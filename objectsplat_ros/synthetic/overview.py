"""A mapped room: some of its input, and its mesh from above in colour and by object."""

from collections.abc import Sequence

import cv2
import numpy as np

from objectsplat_ros.core.camera import Pinhole
from objectsplat_ros.core.snapshot import Mesh
from objectsplat_ros.objectgs.colors import id_colors
from objectsplat_ros.synthetic.caster import RayCaster
from objectsplat_ros.synthetic.shapes import turn

WIDTH, HEIGHT, INPUTS = 740, 510, 3
CUT_M = 2.0  # above the lowest surface
_WORLD_FROM_VIEW = turn(np.pi) @ turn(np.radians(-162), 0)  # 18 degrees off straight down
_LIGHT = np.array([0.25, 0.45, 0.86])


def overview(inputs: Sequence[np.ndarray], mesh: Mesh, sensor: str) -> np.ndarray:
    """RGB uint8. The ceiling is cut away, and so are walls seen from behind."""
    chosen = [inputs[k * len(inputs) // INPUTS] for k in range(INPUTS)]
    column = np.vstack(chosen)
    size = (round(column.shape[1] * HEIGHT / column.shape[0]), HEIGHT)
    panels = [cv2.resize(column, size, interpolation=cv2.INTER_AREA), *_from_above(mesh)]
    titles = (f"Input: {sensor} and poses", "Mesh", "Mesh by object")
    return np.hstack([_titled(panel, title) for panel, title in zip(panels, titles, strict=True)])


def _from_above(mesh: Mesh) -> list[np.ndarray]:
    images = np.full((2, 2 * HEIGHT, 2 * WIDTH, 3), 255, np.uint8)
    if len(mesh.triangles):
        corners = mesh.vertices[mesh.triangles]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-20
        low = corners[:, 0, 2] < np.percentile(mesh.vertices[:, 2], 2) + CUT_M
        camera, pose = _framing(corners[low, 0])
        facing = np.einsum("tk,tk->t", normals, pose[:3, 3] - corners[:, 0]) > 0
        kept = np.flatnonzero(low & facing)
        hits = RayCaster(mesh.vertices, mesh.triangles[kept]).view(camera, pose)
        seen = hits.face >= 0
        faces, weights = kept[hits.face[seen]], hits.weights[seen]
        vertices, lit = mesh.triangles[faces], np.maximum(normals[faces] @ _LIGHT, 0)[:, None]
        colors = np.einsum("nk,nkc->nc", weights.clip(0, 1), mesh.colors[vertices])
        labels = mesh.labels[vertices[np.arange(len(faces)), weights.argmax(axis=1)]]
        images[0, seen] = colors * (0.8 + 0.19 * lit)
        images[1, seen] = id_colors(labels) * (0.6 + 0.39 * lit)
    return [cv2.resize(image, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) for image in images]


def _framing(points: np.ndarray) -> tuple[Pinhole, np.ndarray]:
    """A camera near enough to see into the room, which holds all the points but a few strays."""
    points, pose, strays = points @ _WORLD_FROM_VIEW, np.eye(4), (0.05, 99.95)
    low, high = np.percentile(points, strays, axis=0)
    eye = np.append((low + high)[:2] / 2, low[2] - 0.4 * (high - low).max() - 0.1)
    pose[:3, :3], pose[:3, 3] = _WORLD_FROM_VIEW, _WORLD_FROM_VIEW @ eye
    low, high = np.percentile((points - eye)[:, :2] / (points - eye)[:, 2:], strays, axis=0)
    focal = 1.9 * np.min((WIDTH, HEIGHT) / (high - low + 1e-3))
    cx, cy = (WIDTH, HEIGHT) - focal * (low + high) / 2
    return Pinhole(2 * WIDTH, 2 * HEIGHT, focal, focal, cx, cy), pose


def _titled(panel: np.ndarray, title: str) -> np.ndarray:
    panel = np.pad(panel, ((40, 8), (8, 8), (0, 0)), constant_values=255)
    font = cv2.FONT_HERSHEY_DUPLEX
    left = (panel.shape[1] - cv2.getTextSize(title, font, 0.65, 1)[0][0]) // 2
    return cv2.putText(panel, title, (left, 27), font, 0.65, (50, 50, 50), 1, cv2.LINE_AA)
