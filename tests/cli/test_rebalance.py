import json
import math
import shutil

import pytest
import torch
from mmengine.hub import get_config
from mmengine.runner import CheckpointLoader

from reot_mm.cli import main
from reot_mm.core import label_shift
from reot_mm.workflows.evaluate import score_checkpoint
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.rebalance.run import Request, rebalance
from reot_mm.workflows.runners import build_runner
from tests.helpers import python_without, saved, tiny_classifier

COUNTS = torch.tensor([110.0, 24, 6])
BIAS = "head.fc.bias"


@pytest.fixture(scope="module")
def biased(squares, tmp_path_factory):
    """The config and checkpoint of a model made of stock parts, trained with softmax and EMA."""
    folder = tmp_path_factory.mktemp("biased")
    cfg = tiny_classifier(squares, folder)
    cfg.model.backbone = dict(type="ResNet_CIFAR", depth=18, stem_channels=8, base_channels=8)
    cfg.model.head.loss = dict(type="CrossEntropyLoss")
    cfg.default_hooks.q_scheduler = dict(type="ClassCountsHook")
    cfg.custom_hooks = [dict(type="EMAHook", momentum=0.5)]
    cfg.optim_wrapper.optimizer.lr = 0.01
    build_runner(cfg).train()
    return cfg, str(folder / "epoch_1.pth")


def load(path):
    return CheckpointLoader.load_checkpoint(str(path), map_location="cpu")


def changes(source, out):
    before, after = load(source)["state_dict"], load(out)["state_dict"]
    assert before.keys() == after.keys()
    return {
        key: after[key] - before[key] for key in before if not torch.equal(before[key], after[key])
    }


def test_counts_shift_only_the_last_bias_and_are_recorded(biased, tmp_path, capsys):
    cfg, checkpoint = biased
    source, out = (
        shutil.copy(checkpoint, tmp_path / "my model.pth"),
        tmp_path / "my model-rebalanced.pth",
    )
    config = saved(cfg, tmp_path)
    assert main(["rebalance", config, str(source), "--strength", "0.5"]) == 0
    expected = 0.5 * (COUNTS.mean() / COUNTS).log()
    torch.testing.assert_close(changes(source, out), {BIAS: expected})
    record = load(out)["meta"]["reot"]["rebalanced"]
    assert (record["method"], record["strength"], record["source"]) == ("counts", 0.5, source.name)
    assert "accuracy/few" in capsys.readouterr().out

    for flags, message in [
        ([str(out)], "already rebalanced"),
        ([str(source), "--out", str(source)], "never overwritten"),
    ]:
        assert main(["rebalance", config, *flags]) == 1
        assert message in capsys.readouterr().err
    assert changes(checkpoint, source) == {}


def test_fitted_on_a_folder_it_serves_single_images_without_the_plugin(biased, squares, tmp_path):
    cfg, checkpoint = biased
    images = sorted(squares.glob("test/*/*.png"))
    (tmp_path / "images").mkdir()
    for index, image in enumerate(images):
        shutil.copy(image, tmp_path / f"images/{index}.png")
    (tmp_path / "mix.json").write_text("[1, 1, 2]", encoding="utf-8-sig")
    request = Request(fit_on=str(tmp_path / "images"), class_mix=str(tmp_path / "mix.json"))
    outcome = rebalance(cfg, checkpoint, tmp_path / "out.pth", request)
    assert (
        outcome.after == score_checkpoint(cfg.copy(), str(tmp_path / "out.pth")) != outcome.before
    )

    model = cfg.model.to_dict() | dict(data_preprocessor=cfg.data_preprocessor.to_dict())
    pipeline = [dict(type="LoadImageFromFile"), dict(type="PackInputs")]
    code = f"""
import mmengine, mmpretrain, numpy
cfg = mmengine.Config(dict(model={model}, test_dataloader=dict(dataset=dict(pipeline={pipeline}))))
serve = mmpretrain.ImageClassificationInferencer(cfg, pretrained={str(tmp_path / "out.pth")!r})
scores = [each["pred_scores"] for each in serve({list(map(str, images))}, batch_size=1)]
print(numpy.mean(scores, axis=0).tolist())
"""
    mean_scores = json.loads(python_without(["reot_mm"], code).splitlines()[-1])
    assert mean_scores == pytest.approx([0.25, 0.25, 0.5], abs=1e-3)


@pytest.mark.parametrize(
    "request_",
    [Request(fit_on="val"), Request(fit_on="val", class_mix="estimate"), Request(tune_on="val")],
)
def test_each_way_favours_the_rare_class(biased, tmp_path, monkeypatch, request_):
    # After one epoch the model is too vague for a shift to stand out from the usual errors.
    monkeypatch.setattr(label_shift, "BIAS_SPREAD", 0.01)
    outcome = rebalance(*biased, tmp_path / "out.pth", request_)
    shift = changes(biased[1], tmp_path / "out.pth")[BIAS]
    assert shift[2] > shift[0] and outcome.after["accuracy/ece"] != outcome.before["accuracy/ece"]


def test_without_any_data_it_takes_counts_from_a_file(biased, tmp_path, capsys):
    cfg, checkpoint = biased
    (tmp_path / "counts.json").write_text("[1, 1, 0.5]")
    gone = [
        "train_dataloader.dataset.data_root=gone",
        "test_dataloader.dataset.dataset.data_root=gone",
    ]
    command = ["rebalance", saved(cfg, tmp_path), checkpoint, "--out", str(tmp_path / "out.pth")]
    assert main([*command, "--cfg-options", *gone]) == 1
    assert "--class-counts" in capsys.readouterr().err
    assert (
        main([*command, "--class-counts", str(tmp_path / "counts.json"), "--cfg-options", *gone])
        == 0
    )
    assert "Not scored" in capsys.readouterr().out
    shift = changes(checkpoint, tmp_path / "out.pth")[BIAS]
    assert shift[2] - shift[0] == pytest.approx(math.log(2))


@pytest.mark.parametrize(
    ("options", "request_", "message"),
    [
        ({"model.head.type": "CosineClsHead"}, Request(), "the model has no head.fc.bias"),
        ({"model.head.type": "MultiLabelLinearClsHead"}, Request(), "Cannot fold"),
        ({"model.head.loss.use_sigmoid": True}, Request(), "sigmoids"),
        ({"model.head.num_classes": 4}, Request(), "does not fit"),
        ({"model.head.loss.class_weight": [1, 2, 3]}, Request(), "class_weight.*twice"),
        ({"train_dataloader.sampler.type": "ClassBalancedSampler"}, Request(), "correct nothing"),
        ({}, Request(class_mix="estimate"), "needs images"),
        ({}, Request(strength=-1), "--strength must be"),
        ({}, Request(fit_on="no such folder"), "not a folder with images"),
    ],
)
def test_refusals_write_nothing(biased, tmp_path, options, request_, message):
    cfg = type(biased[0])(biased[0].to_dict())
    cfg.merge_from_dict(options)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        rebalance(cfg, biased[1], tmp_path / "out.pth", request_)
    assert not list(tmp_path.iterdir())


def test_a_reot_checkpoint_is_not_corrected_twice_even_under_a_stock_config(classifier, tmp_path):
    build_runner(classifier).train()
    arguments = (with_method(classifier, "softmax"), f"{classifier.work_dir}/epoch_1.pth")
    with pytest.raises(ValueError, match=r"REOTLoss.*twice"):
        rebalance(*arguments, tmp_path / "out.pth", Request())
    with pytest.raises(ValueError, match="--model-prior"):
        rebalance(*arguments, tmp_path / "out.pth", Request(fit_on="val", class_mix="estimate"))
    assert rebalance(*arguments, tmp_path / "out.pth", Request(fit_on="val")).after


@pytest.mark.parametrize(
    ("loss", "left"),
    [
        ("reot:lam=0.2", lambda shares: (0.8 / 3 + 0.2 * shares).log()),
        ("logit_adjustment:tau=0.5", lambda shares: 0.5 * shares.log()),
        ("stock:class_weight=[1,2,4]", lambda _: -torch.tensor([1, 2, 4]).log()),
        ("cb_ce:beta=0.9", lambda _: (1 - 0.9**COUNTS).log()),
        ("ldam", None),
        ("reot:gamma=0", None),
    ],
)
def test_strength_0_takes_back_what_training_added_and_no_more(classifier, tmp_path, loss, left):
    classifier.default_hooks.q_scheduler = dict(type="QSchedulerHook")
    build_runner(cfg := with_method(classifier, loss.replace("ldam", "ldam:begin=0"))).train()
    arguments = cfg, f"{cfg.work_dir}/epoch_1.pth", tmp_path / "out.pth"
    if left is None:
        with pytest.raises(ValueError, match="no known strength"):
            rebalance(*arguments, Request(strength=0))
        return
    found = torch.tensor(rebalance(*arguments, Request(strength=0, score=False)).record["offsets"])
    torch.testing.assert_close(found.diff(), left(COUNTS / COUNTS.sum()).diff())


@pytest.mark.parametrize("stages", [1, 3])
def test_detectors_lower_each_foreground_bias_and_leave_background(
    detector, scenes, tmp_path, stages
):
    cfg = with_method(detector, "softmax")
    if stages == 3:
        cascade = get_config("mmdet::cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py").model
        roi = cfg.model.roi_head
        roi.update(type="CascadeRoIHead", num_stages=3, stage_loss_weights=[1, 0.5, 0.25])
        roi.bbox_head = [roi.bbox_head] * 3
        cfg.model.train_cfg.rcnn = [dict(each, mask_size=14) for each in cascade.train_cfg.rcnn]
    build_runner(cfg).train()
    checkpoint, out = f"{cfg.work_dir}/iter_2.pth", tmp_path / "out.pth"
    with pytest.raises(ValueError, match="--strength"):
        rebalance(cfg, checkpoint, out, Request())
    assert "lvis/segm_APr" in rebalance(cfg, checkpoint, out, Request(strength=0.6)).after
    counts = torch.tensor([category["instance_count"] for category in scenes[1]] + [1])
    shifts = list(changes(checkpoint, out).values())
    torch.testing.assert_close(shifts, [-0.6 * counts.log()] * stages)


@pytest.mark.one_stack
def test_a_detectors_strength_is_the_best_on_the_named_file(detector, scenes, tmp_path):
    cfg, told = with_method(detector, "softmax"), []
    cfg.train_cfg.max_iters = cfg.train_cfg.val_interval = 40
    build_runner(cfg).train()
    request = Request(tune_on=str(scenes[0] / "train.json"), score=False)
    outcome = rebalance(
        cfg, f"{cfg.work_dir}/iter_40.pth", tmp_path / "out.pth", request, told.append
    )
    tried = {float(line.split()[1]): float(line.split()[3]) for line in told if "tuning" in line}
    assert len(set(tried.values())) > 1 and tried[outcome.record["strength"]] == max(tried.values())
    assert outcome.record["tuned_on"] == "train.json"


@pytest.mark.parametrize(("fit_on", "calibrated"), [("val", False), ("test", True)])
def test_an_estimate_never_reads_the_labels_of_its_own_images(biased, tmp_path, fit_on, calibrated):
    told, request = [], Request(fit_on=fit_on, class_mix="estimate", score=False)
    record = rebalance(*biased, tmp_path / "out.pth", request, told.append).record
    assert any("Calibrated on" in line for line in told) == calibrated
    unused = any("no clear shift" in line or "without them" in line for line in told)
    assert record["calibrated"] == (calibrated and not unused)


def test_an_estimate_knows_the_validation_images_by_their_folder(biased, squares, tmp_path):
    told, request = [], Request(fit_on=str(squares / "test"), class_mix="estimate")
    rebalance(*biased, tmp_path / "out.pth", request, told.append)
    assert any("No other images have labels" in line for line in told)
    assert any("optimistic" in line for line in told)


@pytest.mark.parametrize("same", [True, False])
def test_scores_on_the_images_of_a_correction_are_called_optimistic(biased, tmp_path, same):
    cfg, told = type(biased[0])(biased[0].to_dict()), []
    cfg.val_dataloader.batch_size = 7
    cfg.val_dataloader.dataset.part = int(same)
    rebalance(cfg, biased[1], tmp_path / "out.pth", Request(fit_on="val"), told.append)
    assert any("optimistic" in line for line in told) == same


@pytest.mark.parametrize("split", ["train", "val"])
def test_classes_in_another_order_than_the_checkpoints_are_refused(
    biased, squares, tmp_path, split
):
    for name, new_name in zip("abc", "zbc", strict=True):
        shutil.copytree(squares / "test" / name, tmp_path / "renamed" / new_name)
    cfg = type(biased[0])(biased[0].to_dict())
    cfg[f"{split}_dataloader"].dataset = dict(
        cfg.test_dataloader.dataset.dataset, data_root=str(tmp_path), data_prefix="renamed"
    )
    request = Request(fit_on="test", class_mix="estimate", score=False)
    with pytest.raises(ValueError, match="another order than the checkpoint"):
        rebalance(cfg, biased[1], tmp_path / "out.pth", request)


def test_an_estimate_reads_the_given_counts_under_a_uniform_prior(biased, tmp_path):
    (counts := tmp_path / "counts.json").write_text("[1, 2]")
    request = Request(
        fit_on="val", class_mix="estimate", model_prior="uniform", class_counts=counts
    )
    with pytest.raises(ValueError, match="has 2 numbers"):
        rebalance(*biased, tmp_path / "out.pth", request)


def test_a_stock_config_is_not_scored_with_shifted_labels(biased, squares, tmp_path):
    for name in "ac":
        shutil.copytree(squares / "test" / name, tmp_path / "gap" / name)
    cfg = type(biased[0])(biased[0].to_dict())
    del cfg.default_hooks["q_scheduler"]
    cfg.custom_hooks, cfg.work_dir = [], str(tmp_path)
    lacking = dict(cfg.test_dataloader.dataset.dataset, data_root=str(tmp_path), data_prefix="gap")
    cfg.val_dataloader.dataset = cfg.test_dataloader.dataset = lacking
    cfg.val_evaluator = cfg.test_evaluator = dict(type="Accuracy")
    for name, request in dict(tuned=Request(tune_on="val", score=False), scored=Request()).items():
        with pytest.raises(ValueError, match="'c' is label 1 there, not 2"):
            rebalance(cfg, biased[1], tmp_path / f"{name}.pth", request)
    with pytest.raises(ValueError, match="'c' is label 1 there, not 2"):
        score_checkpoint(cfg, biased[1])


def test_an_estimate_knows_listed_validation_images_by_their_folder(biased, squares, tmp_path):
    images = sorted((squares / "test").glob("*/*.png"))
    listed = "".join(f"{x.parent.name}/{x.name} {'abc'.index(x.parent.name)}\n" for x in images)
    (tmp_path / "val.txt").write_text(listed)
    cfg, told = type(biased[0])(biased[0].to_dict()), []
    cfg.val_dataloader.dataset = dict(
        type="ImageList",
        ann_file=str(tmp_path / "val.txt"),
        data_root=str(squares / "test"),
        pipeline=cfg.test_dataloader.dataset.dataset.pipeline,
    )
    request = Request(fit_on=str(squares / "test"), class_mix="estimate", score=False)
    rebalance(cfg, biased[1], tmp_path / "out.pth", request, told.append)
    assert any("No other images have labels" in line for line in told)


def test_an_estimate_falls_back_on_the_counts_of_the_loss(biased, tmp_path):
    def estimated(name, **counts):
        checkpoint, told = load(biased[1]), []
        checkpoint["meta"]["reot"] = dict(format=1, **counts)
        torch.save(checkpoint, source := tmp_path / f"{name}.pth")
        request = Request(fit_on="test", class_mix="estimate", model_prior="uniform", score=False)
        out = tmp_path / f"{name}-out.pth"
        offsets = rebalance(biased[0], str(source), out, request, told.append).record["offsets"]
        return offsets, any("--class-counts" in line for line in told)

    expected = estimated("metric", train_counts=COUNTS.tolist())
    assert estimated("loss", loss_counts={"head.loss": COUNTS.tolist()}) == expected
    assert not expected[1] and estimated("none")[1]
