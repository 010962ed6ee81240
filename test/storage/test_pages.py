import numpy as np
import pytest

from objectsplat_ros.map.packing import pack, unpack
from objectsplat_ros.map.pages import Pages
from objectsplat_ros.map.records import ANCHOR


def test_pages_act_as_a_dictionary_and_reuse_their_disk_space(tmp_path):
    rng, pages, model = np.random.default_rng(0), Pages(20_000, str(tmp_path)), {}
    for _ in range(3000):
        key, action = ("layer", int(rng.integers(-20, 20)), 0, 0), rng.random()
        if action < 0.4:
            model[key] = rng.integers(0, 256, rng.integers(5000), np.uint8)
            pages.put(key, {"data": model[key].copy()})
        elif action < 0.5:
            model.pop(key, None)
            pages.delete(key)
        elif action < 0.51:
            assert all(np.array_equal(unpack(p)["data"], model[k]) for k, p in pages.packed())
        elif key in model:
            assert np.array_equal(pages.get(key)["data"], model[key])
        else:
            assert pages.get(key) is None
        pages.trim()
        assert 0 <= pages.resident_bytes <= 20_000
    assert pages.keys("layer") == sorted(model)
    assert 0 < pages.disk_bytes < 2 * 40 * 5000


def test_arrays_of_every_kind_come_back_the_same():
    arrays = {
        "records": np.ones(3, ANCHOR),
        "empty": np.zeros((0, 4), np.uint32),
        "scalar": np.array(0.04),
        "text": np.array(["<script>\n", "../x", "café"]),
        "strided": np.arange(12).reshape(3, 4).T,
    }
    for name, array in unpack(pack(arrays)).items():
        assert array.dtype == arrays[name].dtype and np.array_equal(array, arrays[name])
        assert array.flags.writeable


def test_python_objects_are_never_read_back():
    with pytest.raises(ValueError, match="OBJECT"):
        unpack(pack({"objects": np.array([{}], object)}))
