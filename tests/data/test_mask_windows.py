import numpy as np
import pytest
from pycocotools import mask as rle

from reot_mm.data.mask_windows import MaskWindow

PHOTO, TILE = (150, 90), (64, 48)


def shapes():
    rng = np.random.default_rng(0)
    for _ in range(40):
        around = rng.uniform(-10, PHOTO)
        polygons = [(around + rng.uniform(-30, 30, (5, 2))).ravel().tolist() for _ in range(2)]
        yield polygons, rle.merge(rle.frPyObjects(polygons, *PHOTO[::-1]))


@pytest.mark.parametrize("form", ["polygons", "text", "list"])
def test_a_window_holds_what_pycocotools_decodes_there(form):
    for polygons, encoded in shapes():
        whole = rle.decode(encoded)
        changes = np.flatnonzero(np.diff(whole.ravel("F"), prepend=0))
        listed = encoded | {"counts": np.diff([0, *changes, whole.size]).tolist()}
        window = MaskWindow.of(dict(polygons=polygons, text=encoded, list=listed)[form], PHOTO)
        assert window.pixels.size <= 64 * 64
        padded = np.pad(whole, ((0, 48), (0, 64)))
        for left, top in np.ndindex(3, 2):
            x, y = 64 * left, 48 * top
            assert np.array_equal(window.seen_in((x, y), TILE), padded[y : y + 48, x : x + 64])
