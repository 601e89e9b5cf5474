"""The stock LVIS model beside the drop-in head. Run: python -m benchmarks.speed.lvis_inference

The image is noise and the weights are random, with a long-tailed classifier bias. The time depends
on how many candidates pass the score threshold, so that number is printed.
"""

import contextlib
import io
from typing import Any

import torch
from mmdet.models.layers import multiclass_nms
from mmdet.registry import MODELS
from mmdet.testing import demo_mm_inputs
from mmengine.registry import init_default_scope

from benchmarks.speed.timing import Usage, in_fresh_process
from reot_mm.environment import describe_machine
from reot_mm.runtime.configs import load_config
from reot_mm.tasks.rcnn.fast_heads import own_class_only, top_nms

HEADS = {"stock": "StandardRoIHead", "drop-in": "FastStandardRoIHead"}


@torch.no_grad()
def profile(name: str) -> dict[str, Any]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    init_default_scope("mmdet")
    options = {"model.roi_head.type": HEADS[name], "model.backbone.init_cfg": None}
    model = MODELS.build(
        load_config("mask-rcnn_r50_fpn_ce_sample1e-3_ms-1x_lvis-v1", options).model
    )
    heads, limits = model.eval().roi_head, model.roi_head.test_cfg
    heads.bbox_head.fc_cls.bias[:-1] = -torch.arange(1, 1204).log()
    heads.bbox_head.fc_cls.weight *= 20
    seen: dict[str, Any] = {}
    heads.mask_head.upsample.register_forward_hook(lambda _, __, out: seen.update(features=out))
    with contextlib.redirect_stdout(io.StringIO()):
        data = model.data_preprocessor(demo_mm_inputs(1, [[3, 800, 1088]]))

    usage = Usage()
    (result,) = model(**data, mode="predict")
    figures: dict[str, Any] = {"whole image": usage.so_far()}
    found = result.pred_instances

    maps = model.extract_feat(data["inputs"])
    proposals = model.rpn_head.predict(maps, data["data_samples"], rescale=False)
    (raw,) = heads.predict_bbox(maps, [result.metainfo], proposals, None, rescale=False)
    usage = Usage()
    if name == "stock":
        multiclass_nms(raw.bboxes, raw.scores, limits.score_thr, limits.nms, limits.max_per_img)
        nms_seconds = usage.so_far()[0]
        heads.mask_head.conv_logits(seen["features"]).sigmoid()[range(len(found)), found.labels]
    else:
        top_nms(
            raw.bboxes, raw.scores, limits.score_thr, limits.nms.iou_threshold, limits.max_per_img
        )
        nms_seconds = usage.so_far()[0]
        own_class_only(heads.mask_head, found.labels).conv_logits(seen["features"]).sigmoid()
    figures["NMS and mask logits"] = usage.so_far()
    candidates = int((raw.scores[:, :-1] > limits.score_thr).sum())
    print(f"{name}: {candidates:,} candidates, NMS {nms_seconds:.2f} s, {len(found)} detections")
    return figures | {"found": {key: found[key].numpy() for key in ("bboxes", "labels", "masks")}}


if __name__ == "__main__":
    print(describe_machine())
    stock, ours = (in_fresh_process(profile, name) for name in HEADS)
    for key, expected in stock.pop("found").items():
        print(f"{key}: {(ours['found'][key] != expected).sum()} of {expected.size:,} values differ")
    for part, (seconds, megabytes) in stock.items():
        fast, small = ours[part]
        print(
            f"{part}: {seconds:.2f} s and {megabytes:.0f} MB become {fast:.2f} s and "
            f"{small:.0f} MB; "
            f"{seconds / fast:.1f} times as fast, at {small / megabytes:.2f} of the memory"
        )
