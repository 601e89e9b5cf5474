"""The stand-ins for mmcv's operators, called through mmcv's own wrappers."""

import copy
import sys
from pathlib import Path

import pytest
import torch
from mmcv import ops
from mmcv.ops import multi_scale_deform_attn as attention
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from benchmarks.speed.operators import stand_ins
from reot_mm.cli import main
from reot_mm.errors import MissingPackage
from reot_mm.operators import uses_stand_ins
from reot_mm.workflows.runners import build_runner
from tests.helpers import logged, run, saved

needs_compiled = pytest.mark.skipif(uses_stand_ins(), reason="compares with a compiled mmcv")
needs_pure = pytest.mark.skipif(not uses_stand_ins(), reason="needs an mmcv that is not compiled")


def boxes(count):
    corners = 40 * torch.rand(count, 2) - 4
    return torch.cat([corners, corners + 30 * torch.rand(count, 2)], dim=1)


def with_gradients(compute, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    output = compute(*inputs)
    weights = torch.rand(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad((output * weights).sum(), inputs)


@needs_compiled
def test_a_compiled_mmcv_is_preferred():
    assert sys.modules["mmcv._ext"].__file__.endswith((".so", ".pyd"))


@needs_compiled
@pytest.mark.parametrize("offset", [0, 1])
def test_nms(offset):
    arguments = boxes(500), torch.rand(500), 0.4, offset
    with stand_ins():
        found = ops.nms(*arguments)
    assert 20 < len(found[1]) < 480
    torch.testing.assert_close(found, ops.nms(*arguments), atol=0, rtol=0)


@needs_compiled
@pytest.mark.parametrize(("ratio", "aligned"), [(0, True), (1, True), (2, False)])
def test_roi_align(ratio, aligned):
    rois = torch.cat([torch.randint(2, (30, 1)), boxes(30)], dim=1)
    layer, maps = ops.RoIAlign((3, 5), 0.25, ratio, aligned=aligned), torch.randn(2, 4, 12, 15)
    with stand_ins():
        found = with_gradients(lambda x: layer(x, rois), maps)
    torch.testing.assert_close(found, with_gradients(lambda x: layer(x, rois), maps))


def test_focal_loss():
    """mmcv compiles it only for GPUs, so the oracle is what MMDetection runs on a CPU."""
    logits, labels = 5 * torch.randn(50, 4), torch.randint(5, (50,))
    targets = torch.nn.functional.one_hot(labels, 5)[:, :4]
    with stand_ins():
        found = with_gradients(
            lambda x: ops.sigmoid_focal_loss(x, labels, 1.5, 0.3, None, "none"), logits
        )
    expected = with_gradients(
        lambda x: py_sigmoid_focal_loss(x, targets, None, 1.5, 0.3, "none"), logits
    )
    torch.testing.assert_close(found, expected)


def test_deformable_attention():
    shapes, starts = torch.tensor([[4, 5], [2, 3]]), torch.tensor([0, 20])
    inputs = torch.randn(2, 26, 2, 4), torch.rand(2, 3, 2, 2, 4, 2), torch.rand(2, 3, 2, 2, 4)
    as_on_a_gpu = attention.MultiScaleDeformableAttnFunction.apply
    with stand_ins():
        found = with_gradients(lambda x, *rest: as_on_a_gpu(x, shapes, starts, *rest, 64), *inputs)
    plain = attention.multi_scale_deformable_attn_pytorch
    torch.testing.assert_close(found, with_gradients(lambda x, *r: plain(x, shapes, *r), *inputs))


@needs_compiled
def test_a_mask_rcnn_trains_alike_both_ways(detector):
    build_runner(copy.deepcopy(detector)).train()
    with stand_ins():
        build_runner(detector).train()
    losses = logged(detector.work_dir, "loss")
    assert len(losses) == 4 and losses[2:] == pytest.approx(losses[:2])


def test_other_operators_are_refused_by_name():
    with stand_ins(), pytest.raises(MissingPackage, match=r"pool_mode='max'.*compiled mmcv"):
        ops.RoIAlign(2, pool_mode="max")(torch.randn(1, 1, 4, 4), torch.zeros(1, 5))


@needs_pure
@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("model.test_cfg.rcnn.nms.type=soft_nms", "soft_nms"),
        ("model.roi_head.bbox_roi_extractor.roi_layer.type=DeformRoIPool", "deform_roi_pool"),
    ],
)
def test_a_model_that_needs_another_stops_before_its_first_step(
    detector, tmp_path, capsys, option, name
):
    assert main(["train", saved(detector, tmp_path), "--cfg-options", option]) == 1
    assert f"operator {name}" in capsys.readouterr().err and not logged(detector.work_dir, "loss")


def test_classifiers_work_beside_a_current_transformers():
    if not (folder := Path(sys.prefix, "beside")).is_dir():
        pytest.skip("`make env STACK=onedl` installs one apart")
    start = f"import sys; sys.path.append({str(folder)!r}); "
    with pytest.raises(AssertionError, match="mmpretrain"):
        run(sys.executable, "-c", start + "import mmpretrain.models")
    doctor = "import transformers; from reot_mm.cli import main; main(['doctor'])"
    assert "yes  image classification" in run(sys.executable, "-c", start + doctor)
