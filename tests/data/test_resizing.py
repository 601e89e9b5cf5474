import mmpretrain.datasets  # noqa: F401
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmpretrain.registry import TRANSFORMS

from reot_mm.data.resizing import apply_step, can_apply

STEPS = [
    dict(type="Resize", scale=(85, 51), keep_ratio=True),
    dict(type="Resize", scale=(40, 24)),
    dict(type="Resize", scale=32, interpolation="bicubic", backend="pillow"),
    dict(type="ResizeEdge", scale=36),
    dict(type="CenterCrop", crop_size=(15, 12)),
]


@pytest.mark.parametrize("step", STEPS, ids=str)
@given(height=st.integers(16, 200) | st.just(48), width=st.integers(16, 200) | st.just(80))
def test_a_step_gives_the_toolkits_very_pixels(step, height, width):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    assert can_apply(step)
    assert np.array_equal(apply_step(pixels, step), TRANSFORMS.build(step)(dict(img=pixels))["img"])


def test_other_steps_are_known_to_be_beyond_it():
    assert not can_apply(dict(type="Resize", scale=32, interpolation="bicubic"))
    assert not can_apply(dict(type="ResizeEdge", scale=32, edge="long"))
    assert not can_apply(dict(type="Pad"))
