import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from mmengine.runner import load_checkpoint
from PIL import Image
from sklearn.neighbors import NearestCentroid

from reot_mm.cli import main
from reot_mm.data.image_loading import LoadImage
from reot_mm.features.lora import merged
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.launch import resume_from
from reot_mm.tasks.classifier import Classifier
from reot_mm.tasks.classifier.heads import CosineClsHead
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import drafted, logged, shipped_prediction

VIT = "test_vit"


pytestmark = pytest.mark.usefixtures("local_vit")


def recipe(data, flag, backbone=VIT, epochs=2):
    flags = (flag, "--force", "--backbone", backbone, "--image-size", 32, "--epochs", epochs)
    cfg = drafted(data, *flags)
    cfg.randomness = dict(seed=0)
    return cfg


def from_pixels(model, loader):
    batch = loader.collate_fn([loader.dataset[i] for i in range(len(loader.dataset))])
    with torch.no_grad():
        data = model.eval().data_preprocessor(batch)
        (features,) = model.backbone(data["inputs"])
        labels = torch.cat([sample.gt_label for sample in data["data_samples"]])
        return features, model.head((features,)), labels


def test_the_head_starts_from_its_prototypes(squares):
    cfg = recipe(squares, "--freeze")
    cfg.optim_wrapper.optimizer.lr = 0
    model = (runner := build_runner(cfg)).train()
    features, logits, _ = from_pixels(model, runner.val_dataloader)
    torch.testing.assert_close(logits, model.head.prototypes.logits(features), atol=1e-3, rtol=0)


def plain_frozen(data, backbone=VIT, epochs=2):
    """A backbone and a cosine head, without prototypes or adapters."""
    cfg = recipe(data, "--adapt", backbone, epochs)
    del cfg.model.backbone.adapters, cfg.train_dataloader.dataset.pipeline[2]
    cfg.default_hooks.update(feature_cache=dict(type="FeatureCacheHook"), head_start=dict(epochs=0))
    cfg.default_hooks.head_start.type = "HeadStartHook"
    cfg.default_hooks.merge_adapters = cfg.default_hooks.resume_adapters = None
    return cfg


def test_a_plain_head_starts_as_the_nearest_class_mean(squares):
    cfg = plain_frozen(squares)
    cfg.optim_wrapper.optimizer.lr = 0
    model = (runner := build_runner(cfg)).train()
    features, _, labels = from_pixels(model, runner.train_dataloader)
    means = NearestCentroid().fit(F.normalize(features - features.mean(0)), labels).centroids_
    expected = F.normalize(torch.tensor(means)).float()
    torch.testing.assert_close(model.head.fc.weight.data, expected, atol=5e-3, rtol=0)


@pytest.mark.parametrize("loss", [name for name in Classifier.methods if name != "stock"])
def test_every_loss_learns_on_features_what_it_then_predicts_from_pixels(squares, loss):
    runner = build_runner(with_method(recipe(squares, "--freeze", epochs=3), loss))
    model = runner.train()
    _, logits, labels = from_pixels(model, runner.val_dataloader)
    logits = model.head.adjusted(logits) if loss == "logit_adjustment" else logits
    top1 = 100 * float((logits.argmax(1) == labels).double().mean())
    assert logged("work", "accuracy/top1") == [pytest.approx(top1, abs=1.2)] and top1 > 70


def served(cfg):
    """The training features that a run is given, and how many images it loaded."""
    (runner := build_runner(cfg)).model.init_weights()
    with patch.object(LoadImage, "pixels", autospec=True, side_effect=LoadImage.pixels) as loads:
        runner.call_hook("before_train")
    vectors, count = runner.train_dataloader.dataset.vectors, loads.call_count
    runner.call_hook("after_run")
    expected = from_pixels(runner.model, runner.train_dataloader)[0]
    torch.testing.assert_close(vectors, expected, atol=2e-3, rtol=2e-3)
    return count


@pytest.mark.one_stack
def test_a_second_run_loads_only_a_few_images_and_meets_nothing_stale(squares):
    cfg = recipe(shutil.copytree(squares, "data"), "--freeze")
    assert served(cfg) > 140 and served(cfg) < 30
    Image.new("RGB", (32, 32), "red").save("data/train/a/57.png")
    assert served(cfg) < 30
    for table in Path("work_dirs/feature_cache").glob("*/*.npz"):
        table.write_bytes(table.read_bytes()[:-30])
    assert served(cfg) > 140
    cfg.train_dataloader.dataset.pipeline[1].update(scale=(8, 8))
    cfg.train_dataloader.dataset.pipeline.insert(2, dict(type="Resize", scale=(32, 32)))
    assert served(cfg) > 140
    cfg = recipe("data", "--freeze")
    cfg.data_preprocessor.update(mean=[9, 9, 9], std=[2, 2, 2])
    assert served(cfg) > 140


def test_a_rare_flip_is_not_frozen_into_the_features(squares):
    cfg = recipe(squares, "--freeze", epochs=1)
    cfg.train_dataloader.dataset.pipeline.insert(2, dict(type="RandomFlip", prob=0.001))
    runner, shapes = build_runner(cfg), set()
    runner.model.backbone.register_forward_pre_hook(lambda _, x: shapes.add(x[0].shape[1:]))
    runner.val_loop.run = lambda: None
    runner.train()
    assert shapes == {(3, 32, 32)} and "forward" not in vars(runner.model.backbone)


def test_a_size_that_cuts_a_patch_is_refused(squares, capsys):
    assert main(["init", str(squares), "--freeze", "--backbone", VIT, "--image-size", "40"]) == 1
    assert "Give --image-size 48" in capsys.readouterr().err


@pytest.mark.parametrize("backbone", [VIT, "resnet10t"])
def test_adapters_are_merged_into_a_checkpoint_of_the_frozen_model(squares, backbone):
    plain = plain_frozen(squares, backbone)
    (before := build_runner(plain).model).init_weights()
    runner = build_runner(recipe(squares, "--adapt", backbone, epochs=1))
    trained = from_pixels(runner.train(), runner.val_dataloader)[1]
    after = MODELS.build(plain.model | dict(data_preprocessor=plain.data_preprocessor))
    after.load_state_dict(read_checkpoint("work/epoch_1.pth")["state_dict"], strict=True)
    torch.testing.assert_close(from_pixels(after, runner.val_dataloader)[1], trained)
    old, new = before.backbone.state_dict(), after.backbone.state_dict()
    changes = [new[key] - old[key] for key in old if not torch.equal(new[key], old[key])]
    assert max(torch.linalg.matrix_rank(each.flatten(1), atol=1e-6) for each in changes) == 16
    assert logged("work", "accuracy/top1")[0] > 70


@pytest.mark.one_stack
def test_adapting_starts_from_the_frozen_solution_and_shares_its_cache(squares):
    cfg = with_method(plain_frozen(squares, epochs=10), "reot")
    cfg.train_dataloader.batch_size, cfg.param_scheduler = 128, cfg.param_scheduler[1:]
    frozen = build_runner(cfg).train()
    cached = sorted(Path("work_dirs").rglob("*.npz"))
    cfg = recipe(squares, "--adapt", epochs=1)
    cfg.optim_wrapper.optimizer.lr = 0
    start = build_runner(cfg).train()
    assert F.cosine_similarity(start.head.fc.weight, frozen.head.fc.weight).min() > 0.999
    assert sorted(Path("work_dirs").rglob("*.npz")) == cached


def test_the_head_starts_on_the_class_mix_that_training_draws(squares, monkeypatch):
    cfg, seen, loss = recipe(squares, "--adapt", epochs=1), [], CosineClsHead.loss

    def recording(head, features, samples):
        seen.extend(int(each.gt_label) for each in samples)
        return loss(head, features, samples)

    monkeypatch.setattr(CosineClsHead, "loss", recording)
    cfg.train_dataloader.sampler = dict(type="ClassBalancedSampler")
    build_runner(cfg).train()
    assert [seen[:1400].count(label) for label in range(3)] == pytest.approx([467] * 3, abs=70)


def test_a_frozen_model_draws_its_test_images(squares):
    write_config(Path("mine.py"), cfg := recipe(squares, "--freeze", epochs=1))
    build_runner(cfg).train()
    assert main(["test", "mine.py", "work/epoch_1.pth", "--show-dir", "pictures"]) == 0
    assert list(Path().rglob("pictures/*.png"))


@pytest.mark.parametrize(
    ("flag", "hooks"), [("--freeze", []), ("--adapt", []), ("--adapt", [dict(type="EMAHook")])]
)
def test_a_resumed_run_ends_as_an_unbroken_one(squares, flag, hooks):
    cfg = recipe(squares, flag)
    cfg.custom_hooks = hooks
    cfg.default_hooks.checkpoint.interval = 1
    whole = build_runner(cfg).train().state_dict()
    resume_from(cfg, "work/epoch_1.pth")
    torch.testing.assert_close(build_runner(cfg).train().state_dict(), whole, atol=0, rtol=0)


@pytest.mark.one_stack
@pytest.mark.parametrize(("flag", "loss"), [("--freeze", "logit_adjustment"), ("--adapt", "reot")])
def test_a_rebalanced_model_exports(squares, flag, loss):
    write_config(Path("mine.py"), cfg := with_method(recipe(squares, flag, epochs=1), loss))
    build_runner(cfg).train()
    assert main(["rebalance", "mine.py", "work/epoch_1.pth", "--strength", "0.5"]) == 0
    assert main(["export", "mine.py", "work/epoch_1-rebalanced.pth", "--out", "out", "--onnx"]) == 0
    weights = read_checkpoint("out/weights.pth")["state_dict"]
    # The toolkits' own loader, into the config that trained it.
    load_checkpoint(model := MODELS.build(cfg.model), "work/epoch_1-rebalanced.pth", strict=True)
    expected = merged(model.state_dict())
    # An export has logit adjustment in its offset.
    expected["head.offset"] = expected["head.offset"] - expected.pop("head.log_shares", 0)
    torch.testing.assert_close(dict(weights), expected, atol=0, rtol=0)
    assert weights["head.offset"].any() and not any("parametriz" in key for key in weights)

    # On a photo that has to be resized.
    Image.open(squares / "test/b/0.png").resize((91, 70)).save("photo.jpg")
    found = shipped_prediction("out", "photo.jpg")
    assert (
        main(["predict", "mine.py", "work/epoch_1-rebalanced.pth", "photo.jpg", "--out", "a.csv"])
        == 0
    )
    score = float(Path("a.csv").read_text().splitlines()[1].split(",")[2])
    assert found[0]["score"] == pytest.approx(score, abs=1e-4)
