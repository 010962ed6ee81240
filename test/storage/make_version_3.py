"""Wrote version_3.osplat, at commit 81381f0. It proves that old maps still load: keep it as it is.

PYTHONPATH=.:test python test/storage/make_version_3.py OUT.osplat
"""

import sys

from support.mapping import SCENE, frames, id_of, mapped, slide

if __name__ == "__main__":
    mapper = mapped(frames(slide(3)), SCENE, map__voxel_m=0.1, map__keyframe_pixels=64 * 48)
    mapper.map.recolor_object(id_of(mapper, SCENE.boxes[0]), (200, 30, 30))
    mapper.save(sys.argv[1])
