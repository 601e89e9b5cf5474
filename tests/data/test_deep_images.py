import numpy as np
import pytest
import tifffile

import reot_mm
from reot_mm.data.decoder import Picture, decode
from reot_mm.data.image_loading import LoadImage, usable_range
from tests.helpers import scene


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("fourth", [None, "unspecified", "unassalpha"])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_deep_tiff_looks_as_its_8_bit_twin(tmp_path, planar, fourth, compression):
    bands = np.dstack([scene(1), np.array(scene(2))[..., :1]])[..., : 3 + bool(fourth)]
    deep = bands.astype(np.uint16) * 257
    tifffile.imwrite(
        path := tmp_path / "a.tif",
        np.moveaxis(deep, 2, 0) if planar else deep,
        photometric="rgb",
        planarconfig="separate" if planar else "contig",
        extrasamples=[fourth] if fourth else None,
        compression=compression,
    )
    expected = decode(bands if fourth == "unassalpha" else bands[..., :3])
    assert np.abs(decode(path).astype(int) - expected).max() <= 1


def test_hot_pixels_leave_the_range_alone_and_a_small_bright_object_counts():
    values = np.random.default_rng(0).integers(1000, 1400, (64, 64)).astype(np.uint16)
    clean = usable_range(Picture(values))
    assert clean == (values.min(), values.max())
    values[[5, 40], [9, 9]], values[20, 20] = 65535, 0
    assert usable_range(Picture(values)) == clean
    values[30:33, 30:33] = 9000
    assert usable_range(Picture(values))[1] == 9000


def test_an_image_that_would_turn_white_is_refused():
    load, values = LoadImage((0, 4095)), np.full((9, 9), 4200, np.uint16)
    assert load.pixels(values, strict=True).min() == 255  # a little overexposed
    with pytest.raises(reot_mm.Refusal, match=r"a\.png has 100% of its values outside"):
        load.pixels(4 * values, name="a.png", strict=True)
