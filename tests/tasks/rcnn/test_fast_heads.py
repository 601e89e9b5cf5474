from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models.layers import multiclass_nms
from mmdet.testing import demo_mm_inputs
from mmengine.registry import MODELS, init_default_scope

from reot_mm.operators import uses_stand_ins
from reot_mm.runtime.configs import load_config
from reot_mm.tasks.rcnn.fast_heads import top_nms


@given(
    st.integers(0, 99), st.sampled_from([1, 7]), st.integers(1, 60), st.sampled_from([0, 0.2, 1])
)
def test_nms_equals_the_stock_one(seed, boxes_a_roi, limit, score_thr):
    torch.manual_seed(seed)
    corners = 10 * torch.rand(40, boxes_a_roi, 2)  # crowded, so that the first guess falls short
    boxes, scores = torch.cat([corners, corners + 30], -1).flatten(1), torch.randn(40, 8).softmax(1)
    expected, labels = multiclass_nms(boxes, scores, score_thr, dict(iou_threshold=0.5), limit)
    with patch("reot_mm.tasks.rcnn.fast_heads.BOXES_AT_ONCE", 10_000 if seed % 2 else 20):
        found = top_nms(boxes, scores, score_thr, 0.5, limit)
    assert torch.equal(torch.cat([found.bboxes, found.scores[:, None]], 1), expected)
    assert torch.equal(found.labels, labels)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mask-rcnn_r50_fpn_reot_sample1e-3_ms-1x_lvis-v1", {}),
        ("mask-rcnn_r50_fpn_reot_sample1e-3_ms-1x_lvis-v1", {"model.test_cfg.rcnn.score_thr": 1}),
        (
            "mask-rcnn_r50_fpn_reot_sample1e-3_ms-1x_lvis-v1",
            {"model.test_cfg.rcnn.nms.type": "soft_nms"},
        ),
        ("mask-rcnn_r50_fpn_seesaw-normed_sample1e-3_ms-2x_lvis-v1", {}),
        ("cascade-mask-rcnn_r50_fpn_reot_sample1e-3_ms-2x_lvis-v1", {}),
    ],
)
def test_our_configs_predict_as_the_stock_heads_do(name, options):
    if "soft_nms" in options.values() and uses_stand_ins():
        pytest.skip("soft NMS needs a compiled mmcv")
    init_default_scope("mmdet")
    small = {"model.backbone.depth": 18, "model.neck.in_channels": [64, 128, 256, 512]}
    small |= {"model.test_cfg.rpn.max_per_img": 6, "model.test_cfg.rcnn.max_per_img": 5}
    cfg = load_config(name, small | options).model
    model, batch = MODELS.build(cfg).eval(), demo_mm_inputs(2, [[3, 64, 64]] * 2)
    keys, kind = list(model.state_dict()), type(model.roi_head)
    assert kind.__name__.startswith("Fast")
    with torch.no_grad():
        ours = [each.pred_instances.clone() for each in model.test_step(batch)]
        model.roi_head.__class__ = kind.__bases__[-1]
        stock = [each.pred_instances for each in model.test_step(batch)]
    assert list(model.state_dict()) == keys
    for found, expected in zip(ours, stock, strict=True):
        assert len(found) == (0 if "model.test_cfg.rcnn.score_thr" in options else 5)
        torch.testing.assert_close(dict(found.items()), dict(expected.items()))
