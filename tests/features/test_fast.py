"""Large frozen networks take a faster way to the same answers."""

import copy

import pytest
import torch
import torch.nn.functional as F

from reot_mm.features import fast
from reot_mm.features.backbone import PretrainedBackbone
from reot_mm.features.cache import FeatureCache

CPU = torch.device("cpu")
needs_bfloat16 = pytest.mark.skipif(
    fast.precision_on(CPU) != torch.bfloat16, reason="needs a CPU with bfloat16 instructions"
)


@pytest.fixture(scope="module", params=["vit_small_patch16_224", "convnext_tiny"])
def backbone(request):
    size = dict(image_size=64) if "vit" in request.param else {}
    built = PretrainedBackbone(request.param, frozen=True, **size).eval()
    for name, weight in built.named_parameters():
        if name.endswith("gamma"):  # they start near 0, where the blocks would not count
            weight.fill_(0.5)
    assert built.is_fast
    return built


def test_in_float32_it_gives_what_timm_does_also_after_new_weights(backbone):
    images, backbone = torch.randn(3, 3, 64, 64), copy.deepcopy(backbone)
    for _ in range(2):
        with fast.in_float32():
            torch.testing.assert_close(
                backbone(images)[0], backbone.timm_model(images), atol=1e-4, rtol=1e-4
            )
        backbone.load_state_dict({k: -x for k, x in backbone.state_dict().items()})


@needs_bfloat16
def test_bfloat16_only_rounds_and_a_variable_refuses_it(backbone, monkeypatch):
    exact = backbone.timm_model(images := torch.randn(3, 3, 64, 64))
    (rounded,) = backbone(images)
    assert rounded.dtype == torch.float32 and F.cosine_similarity(rounded, exact).min() > 0.999
    assert (rounded - exact).abs().max() > 1e-3
    monkeypatch.setenv(fast.FLOAT32_VARIABLE, "1")
    assert (backbone(images)[0] - exact).abs().max() < 1e-3


@needs_bfloat16
def test_cached_and_fresh_features_are_the_same_in_each_precision(backbone, tmp_path):
    images = torch.randn(5, 3, 64, 64)

    def compare():
        cache = FeatureCache(tmp_path, backbone, "", backbone.state_dict())
        for (cached,), image in zip(cache.features(list(images)), images, strict=True):
            torch.testing.assert_close(cached, backbone(image[None])[0][0], atol=1e-4, rtol=1e-3)

    compare()
    with fast.in_float32():
        compare()
    assert len(list(tmp_path.iterdir())) == 2


def test_gradients_still_reach_the_pixels(backbone):
    backbone(images := torch.randn(1, 3, 64, 64, requires_grad=True))[0].square().sum().backward()
    assert images.grad.abs().sum() > 0


def test_a_mask_in_attention_is_obeyed():
    parts, mask = torch.randn(3, 1, 2, 6, 8), torch.eye(6).bool()
    with fast.fast_products(CPU):
        attended = F.scaled_dot_product_attention(*parts, attn_mask=mask)
    torch.testing.assert_close(attended.float(), parts[2], atol=0.02, rtol=0)


@needs_bfloat16
@pytest.mark.parametrize("is_masked", [False, True])
def test_large_attention_logits_are_not_rounded(is_masked):
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 1, 2, 50, 16).bfloat16()
    keys, mask = keys + 30, torch.randn(50, 50).bfloat16()
    logits = queries.double() @ keys.double().mT / 4 + is_masked * mask
    with fast.fast_products(CPU):
        mixed = F.scaled_dot_product_attention(
            queries, keys, values, attn_mask=mask if is_masked else None
        )
    torch.testing.assert_close(
        mixed.double(), logits.softmax(-1) @ values.double(), atol=1e-4, rtol=0
    )
