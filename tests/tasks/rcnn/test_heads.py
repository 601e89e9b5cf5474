"""REOTLoss in the heads of MMDetection's own configs."""

import json
from collections import Counter

import pytest
import torch
from mmdet.registry import MODELS
from mmdet.testing import demo_mm_inputs
from mmengine.hub import get_config
from mmengine.registry import init_default_scope
from mmengine.runner import load_checkpoint

from reot_mm.losses.placement import find_losses
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import logged

FASTER = "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"
SPARSE = "sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco.py"
DETR = "detr/detr_r50_8xb2-150e_coco.py"
SABL = "sabl/sabl-faster-rcnn_r50_fpn_1x_coco.py"
RETINANET = "retinanet/retinanet_r50_fpn_1x_coco.py"


def stock_model(name, **loss):
    """A stock model, made small, with only the keys of ``loss`` swapped into its heads."""
    init_default_scope("mmdet")
    model = get_config(f"mmdet::{name}").model
    model.backbone.update(init_cfg=None, base_channels=4, stem_channels=4)
    if "neck" in model:
        model.neck.in_channels = [channels // 16 for channels in model.neck.in_channels]
    heads = model.roi_head.bbox_head if "roi_head" in model else model.bbox_head
    for head in heads if isinstance(heads, list) else [heads]:
        if loss.get("_delete_"):
            head.loss_cls = {}
        head.loss_cls.update({k: v for k, v in loss.items() if k != "_delete_"}, type="REOTLoss")
        if "fc_out_channels" in head:
            head.fc_out_channels = 16
    if "rpn_proposal" in model.train_cfg:
        model.train_cfg.rpn_proposal.max_per_img = model.test_cfg.rpn.max_per_img = 10
        model.test_cfg.rcnn.max_per_img = 3
    model = MODELS.build(model)
    model.init_weights()
    placements = list(find_losses(model))
    for placement in placements:
        placement.loss.fit_to(placement)
        placement.loss.set_class_counts(torch.arange(placement.head.num_classes) ** 2)
    return model, [placement.loss for placement in placements]


@pytest.mark.parametrize(
    ("name", "loss", "stages"),
    [
        (FASTER, dict(epsilon=0.5), 1),
        ("mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", dict(background="joint"), 1),
        ("cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py", dict(background="joint"), 3),
        ("htc/htc-without-semantic_r50_fpn_1x_coco.py", dict(), 3),
        ("faster_rcnn/faster-rcnn_r50_fpn_ohem_1x_coco.py", dict(background="joint"), 1),
        ("pisa/faster-rcnn_r50_fpn_pisa_1x_coco.py", dict(), 1),
        (
            "seesaw_loss/mask-rcnn_r50_fpn_seesaw-loss-normed-mask_random-ms-2x_lvis-v1.py",
            dict(_delete_=True),
            1,
        ),
        (SABL, dict(background="separate"), 1),
        (DETR, dict(background="separate"), 1),
        (SPARSE, dict(_delete_=True), 6),
    ],
)
def test_trains_and_predicts(name, loss, stages):
    model, losses = stock_model(name, **loss)
    assert len(losses) == stages
    for objects in (3, 0):
        batch = demo_mm_inputs(1, [[3, 64, 64]], num_items=[objects], with_mask=True)
        total, _ = model.parse_losses(model(**model.data_preprocessor(batch, True), mode="loss"))
        total.backward()
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    with torch.no_grad():
        (result,) = model.eval().test_step(demo_mm_inputs(1, [[3, 64, 64]]))
    assert result.pred_instances.scores.isfinite().all()


@pytest.mark.parametrize(
    ("name", "loss", "reason"),
    [
        (RETINANET, dict(), "softmax loss"),
        (RETINANET, dict(_delete_=True), "does not say whether it has a background"),
        (SABL, dict(), "does not say whether it has a background"),
        (SABL, dict(background="separate", epsilon=2), "predicts without dividing by epsilon"),
        (SPARSE, dict(_delete_=True, epsilon=2), "predicts without dividing by epsilon"),
        (DETR, dict(background="joint"), "no RoI sampler"),
        (FASTER, dict(class_counts=[1] * 81), "81 entries, but the head has num_classes=80"),
        (
            "crowddet/crowddet-rcnn_r50_fpn_8xb2-30e_crowdhuman.py",
            dict(background="separate"),
            "background first",
        ),
    ],
)
def test_other_heads_are_refused_with_the_reason(name, loss, reason):
    with pytest.raises(ValueError, match=reason):
        stock_model(name, **loss)


def test_each_stage_takes_background_from_its_own_sampler():
    model, losses = stock_model("cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py")
    model.roi_head.bbox_sampler[1].pos_fraction = 0.5
    model.roi_head.bbox_sampler[2].neg_pos_ub = 2
    for placement in find_losses(model):
        placement.loss.background = "joint"
        placement.loss.fit_to(placement)
    assert [loss.background_share for loss in losses] == pytest.approx([0.75, 0.5, 2 / 3])


def test_checkpoint_predicts_the_same_in_the_stock_model(detector):
    runner = build_runner(detector)
    trained = runner.train().eval()
    stock = MODELS.build(with_method(detector, "softmax").model).eval()
    load_checkpoint(stock, f"{detector.work_dir}/iter_2.pth", strict=True)
    batch = next(iter(runner.val_dataloader))
    with torch.no_grad():
        ours, theirs = (
            model.test_step(batch)[0].pred_instances.cpu() for model in (trained, stock)
        )
    assert len(ours) > 0
    for field in ("scores", "labels", "bboxes", "masks"):
        torch.testing.assert_close(ours[field], theirs[field])


def edited_copy(dataset, tmp_path, edit):
    with open(f"{dataset.data_root}/{dataset.ann_file}") as file:
        contents = json.load(file)
    edit(contents)
    dataset.ann_file = str(tmp_path / "edited.json")
    (tmp_path / "edited.json").write_text(json.dumps(contents))
    return contents


@pytest.mark.parametrize("kind", ["CocoDataset", "LVISV1Dataset"])
def test_counts_the_objects_that_are_trained_on(detector, tmp_path, kind):
    dataset = detector.train_dataloader.dataset
    flag = "iscrowd" if kind == "CocoDataset" else "ignore"
    contents = edited_copy(dataset, tmp_path, lambda c: c["annotations"][0].update({flag: 1}))
    if kind == "LVISV1Dataset":  # it reports LVIS's 1,203 names for our 10 categories
        dataset.update(type=kind, metainfo=None)
    detector.train_dataloader.dataset = dict(type="RepeatDataset", times=2, dataset=dataset)
    runner = build_runner(detector)
    runner.call_hook("before_train")
    counts = Counter(each["category_id"] for each in contents["annotations"][1:])
    loss = runner.model.roi_head.bbox_head.loss_cls
    assert loss.class_counts == [2 * counts[key] for key in range(1, 11)]


def test_another_category_order_in_validation_is_refused(detector, tmp_path):
    edited_copy(detector.val_dataloader.dataset, tmp_path, lambda c: c["categories"].reverse())
    with pytest.raises(ValueError, match="another order"):
        build_runner(detector).train()


def test_class_aware_sampler_is_refused(detector):
    detector.train_dataloader.sampler = dict(type="ClassAwareSampler")
    with pytest.raises(ValueError, match="ClassAwareSampler may change the class mix"):
        build_runner(detector).train()


def test_a_detector_trains_in_bfloat16(detector):
    # Runs that start in the same second share mmengine's history, and so its running means.
    detector.log_processor.window_size = 1
    build_runner(detector).train()
    expected, kinds = logged(detector.work_dir, "loss"), []
    detector.optim_wrapper.type = "BFloat16OptimWrapper"
    runner = build_runner(detector)
    runner.model.backbone.conv1.register_forward_hook(lambda _, __, out: kinds.append(out.dtype))
    runner.train()
    assert kinds.count(torch.bfloat16) == 2
    assert logged(detector.work_dir, "loss") == pytest.approx(2 * expected, rel=0.1)


def test_a_dense_softmax_head_never_predicts_background(detector):
    dense = get_config(f"mmdet::{RETINANET}").model
    dense.backbone, dense.neck = detector.model.backbone, detector.model.neck
    dense.bbox_head.update(num_classes=10, in_channels=32, feat_channels=8)
    dense.bbox_head.anchor_generator.strides = [4, 8]
    dense.bbox_head.loss_cls = dict(type="REOTLoss", background="separate")
    detector.model, detector.val_evaluator.metric = dense, "bbox"
    dense.test_cfg.score_thr = 0
    build_runner(detector).train()
    assert len(logged(detector.work_dir, "lvis/bbox_AP")) == 1  # which refuses other labels
