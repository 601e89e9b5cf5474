"""The rows of a detector's comparison: baselines, additions and second stages."""

import json
import math
from collections import Counter

import numpy as np
import pytest
import torch
from mmdet.utils import register_all_modules
from mmengine.dataset import ClassBalancedDataset
from mmengine.registry import DATASETS

from reot_mm import RepeatFactorSampler
from reot_mm.cli import main
from reot_mm.data.counts import count_labels, sample_labels
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.workflows.methods import plan_method, with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import logged, saved


def training_set(cfg):
    register_all_modules()
    return DATASETS.build(cfg.train_dataloader.dataset)


@pytest.mark.parametrize("row", ["seesaw+repeat_factors", "eqlv2+paste:copies=1"])
def test_a_baseline_trains_and_validates(detector, row):
    build_runner(with_method(detector, row)).train()
    assert all(map(math.isfinite, logged(detector.work_dir, "loss")))
    assert len(logged(detector.work_dir, "lvis/segm_AP")) == 1


def test_eqlv2_is_scored_by_its_sigmoids(detector):
    head = build_runner(with_method(detector, "eqlv2")).model.roi_head.bbox_head
    logits, rois = torch.randn(1, 11), torch.tensor([[0.0, 1, 1, 9, 9]])
    (found,) = head.predict_by_feat([rois], [logits], [torch.zeros(1, 4)], [dict(img_shape=(9, 9))])
    expected = logits[:, :-1].sigmoid() * (1 - logits[:, -1:].sigmoid())
    torch.testing.assert_close(found.scores[:, :-1], expected)


def test_eqlv2_starts_every_sigmoid_as_unlikely_and_the_rest_as_usual(detector):
    detector.optim_wrapper.optimizer.lr = 0
    ours, stock = (
        build_runner(with_method(detector, loss)).train().roi_head.bbox_head
        for loss in ("eqlv2", "stock")
    )
    assert ours.fc_cls.bias.sigmoid().tolist() == pytest.approx([0.001] * 11)
    assert not stock.fc_cls.bias.any() and not ours.fc_reg.bias.any()
    assert ours.fc_reg.weight.std().item() == pytest.approx(0.001, rel=0.2)


def test_repeat_factors_are_mmengines_in_an_epoch_of_the_old_length(detector):
    dataset = training_set(detector)
    sampler, drawn = RepeatFactorSampler(dataset, threshold=0.5, seed=0), Counter()
    for epoch in range(300):
        sampler.set_epoch(epoch)
        drawn.update(sampler)
    factors = np.array(ClassBalancedDataset(dataset, 0.5)._get_repeat_factors(dataset, 0.5))
    times = [drawn[index] / 300 for index in range(16)]
    assert factors.max() > 2 * factors.min()
    assert times == pytest.approx(factors / factors.mean(), abs=0.08)
    objects = Counter()
    for labels, share in zip(sample_labels(dataset), times, strict=True):
        objects.update({label: share * labels.count(label) for label in labels})
    told = sampler.drawn_class_counts([count_labels(dataset)[label] for label in range(10)])
    assert told == pytest.approx([objects[label] for label in range(10)], rel=0.06)


def test_pasted_objects_are_rare_truly_labelled_and_the_same_every_time(detector):
    cfg = with_method(detector, "reot+paste:copies=2,rare_up_to=2")
    plain, pasted, again = training_set(detector), training_set(cfg), training_set(cfg)
    added = count_labels(pasted) - count_labels(plain)
    assert added and all(count_labels(plain)[label] <= 2 for label in added)
    for index in range(16):
        sample = pasted[index]
        assert torch.equal(sample["inputs"], again[index]["inputs"])
        masks = sample["data_samples"].gt_instances.masks.to_ndarray()[4:].any(axis=0)
        changed = (sample["inputs"] != plain[index]["inputs"]).any(0).numpy()
        assert np.array_equal(changed, masks)
    loss = build_runner(cfg).train().roi_head.bbox_head.loss_cls
    assert loss.class_counts == [count_labels(pasted)[label] for label in range(10)]


def test_retraining_changes_and_differentiates_the_last_layer_alone(detector):
    cfg, second = (x.cfg for x in plan_method(detector, "stock+retrain:share=1+reot").stages)
    before = build_runner(cfg).train().state_dict()
    second.load_from = f"{cfg.work_dir}/iter_2.pth"
    runner, tracked = build_runner(second), []
    last = runner.model.roi_head.bbox_head.fc_cls
    last.register_forward_pre_hook(lambda _, inputs: tracked.append(inputs[0].requires_grad))
    after = runner.train().state_dict()
    changed = [key for key in before if not torch.equal(before[key], after[key])]
    assert changed == ["roi_head.bbox_head.fc_cls.weight", "roi_head.bbox_head.fc_cls.bias"]
    assert tracked and not any(tracked)


@pytest.mark.one_stack
def test_second_stages_share_a_first_on_two_ranks(detector, scenes, tmp_path):
    rows = ["stock", "stock+retrain+reot", "stock+norcal:strength=0.5"]
    command = ["compare", saved(detector, tmp_path), "--work-dir", str(tmp_path), "--seeds", "0"]
    assert main([*command, "--gpus-per-run", "2", "--losses", *rows]) == 0
    runs = json.loads((tmp_path / "comparison.json").read_text())["runs"]
    assert len(list(tmp_path.glob("runs/*"))) == 3
    assert all("lvis/segm_fixed_AP" in run["scores"] for run in runs)
    folders = [tmp_path / run["folder"] for run in runs]
    assert "GPU number: 2" in (folders[1] / "output.log").read_text()
    old, new = (
        read_checkpoint(str(path))["state_dict"]["roi_head.bbox_head.fc_cls.bias"]
        for path in (folders[0] / "iter_2.pth", folders[2] / "rebalanced.pth")
    )
    counts = torch.tensor([each["instance_count"] for each in scenes[1]] + [1])
    torch.testing.assert_close(new - old, -0.5 * counts.log())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("ldam", "Choose from stock, softmax, seesaw, eqlv2, balanced_softmax, reot"),
        ("reot+norcal", "twice"),
        ("reot:lam=7", "lam must be"),
        ("seesaw:r=1", "cannot train"),
        ("stock+paste:copy=2", "takes copies and rare_up_to"),
        ("stock+norcal+paste", "comes last"),
        ("stock+reot", "too many"),
    ],
)
def test_a_faulty_row_is_refused_before_any_trains(detector, tmp_path, capsys, row, message):
    command = ["compare", saved(detector, tmp_path), "--work-dir", str(tmp_path)]
    assert main([*command, "--losses", "stock", row]) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "runs").exists()


@pytest.mark.parametrize("row", ["stock+flip+paste", "stock+paste+flip"])
def test_flips_mirror_an_image_with_its_boxes(detector, row):
    steps = detector.train_dataloader.dataset.pipeline
    steps[:] = [step for step in steps if step["type"] != "RandomFlip"]
    plain = training_set(with_method(detector, "stock+paste"))[0]
    np.random.seed(0)
    flipping = training_set(cfg := with_method(detector, row))
    draws = {(each := flipping[0])["data_samples"].flip: each for _ in range(20)}
    assert torch.equal(draws[False]["inputs"], plain["inputs"])
    assert torch.equal(draws[True]["inputs"], plain["inputs"].flip(2))
    boxes, mirrored = (x["data_samples"].gt_instances.bboxes.tensor for x in (plain, draws[True]))
    torch.testing.assert_close(mirrored[:, [2, 0]], plain["inputs"].shape[2] - boxes[:, [0, 2]])
    with pytest.raises(ValueError, match="already flips"):
        with_method(cfg, "stock+flip")
    steps.pop()
    with pytest.raises(ValueError, match="ends in PackDetInputs"):
        with_method(detector, row)
