import shutil
from pathlib import Path

import pytest
import torch
from mmengine.registry import MODELS, init_default_scope

from reot_mm.features import cache
from reot_mm.features.cache import FeatureCache, read_arrays, write_arrays
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import logged


@pytest.fixture
def frozen(detector, tmp_path):
    detector.model.backbone.update(frozen_stages=2, init_cfg=None)
    init_default_scope("mmdet")
    torch.save(MODELS.build(detector.model).state_dict(), tmp_path / "start.pth")
    detector.load_from = str(tmp_path / "start.pth")
    detector.default_hooks.feature_cache = dict(type="FeatureCacheHook", folder=f"{tmp_path}/cache")
    return detector


def images_through_the_backbone(cfg):
    runner, seen = build_runner(cfg), []
    runner.model.backbone.conv1.register_forward_hook(lambda _, __, out: seen.append(len(out)))
    runner.train()
    return sum(seen)


def test_the_backbone_runs_once_for_all_losses_and_seeds(frozen, tmp_path):
    assert images_through_the_backbone(frozen) >= 21
    assert "output for 21 images: about" in "".join(
        path.read_text() for path in tmp_path.glob("work/*/*.log")
    )
    assert len(list(tmp_path.glob("cache/*/*.npz"))) == 21
    frozen.randomness.seed = 1
    # One is the trial of validation before the first step.
    assert images_through_the_backbone(with_method(frozen, "stock")) == 1


def test_it_trains_as_without_the_cache_and_predicts_from_pixels(frozen):
    model = build_runner(frozen).train()
    assert "forward" not in vars(model.backbone)
    frozen.default_hooks.feature_cache = None
    assert build_runner(frozen).train().state_dict().keys() == model.state_dict().keys()
    losses = logged(frozen.work_dir, "loss")
    assert losses[:2] == pytest.approx(losses[2:], rel=0.01)


def test_the_loaders_workers_hash_and_read_for_a_cached_step(frozen, monkeypatch):
    frozen.train_dataloader.update(num_workers=1, batch_size=8, sampler=dict(type="DefaultSampler"))
    frozen.train_cfg = dict(by_epoch=True, max_epochs=1)
    runner, hashed, in_steps = build_runner(frozen), [], []
    path_of, step = cache._path_of, runner.model.train_step
    monkeypatch.setattr(cache, "_path_of", lambda *x: hashed.append(x) or path_of(*x))

    def counted_step(*arguments, **more):
        hashed.clear()
        losses = step(*arguments, **more)
        in_steps.append(len(hashed))
        return losses

    monkeypatch.setattr(runner.model, "train_step", counted_step)
    runner.train()
    assert in_steps == [0, 0]


class OneLayer(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 2, 1)

    def forward(self, images):
        return (super().forward(images),)


def test_no_change_and_no_damage_meets_a_stale_entry(tmp_path):
    backbone, image = OneLayer(), torch.rand(3, 4, 6)

    def check(image):
        cache = FeatureCache(tmp_path, backbone, "", backbone.state_dict())
        ((found,),) = cache.features([image])
        torch.testing.assert_close(found, backbone(image[None])[0][0], atol=2e-3, rtol=2e-3)
        return cache.path_of(image)

    entry = check(image)
    for damaged in (b"", entry.read_bytes()[:-40], entry.read_bytes().replace(b"<f2", b"<i2")):
        entry.write_bytes(damaged)
        assert check(image) == entry
    assert entry not in (check(image + 0.01), check(image.view(3, 6, 4)))
    backbone.bias.data += 1
    assert check(image) != entry
    backbone.bias.data += 1e6  # beyond half precision
    check(image)


def test_any_flipped_bit_is_noticed(tmp_path):
    write_arrays(path := tmp_path / "entry.npz", (torch.ones(2), torch.zeros(1)))
    whole = path.read_bytes()
    assert [each.tolist() for each in read_arrays(path)] == [[1, 1], [0]]
    for place, byte in enumerate(whole):
        path.write_bytes(whole[:place] + bytes([byte ^ 1 << place % 8]) + whole[place + 1 :])
        assert read_arrays(path) is None


class Noisy(torch.nn.Sequential):
    def forward(self, images):
        return (super().forward(images),)


def test_a_backbone_in_training_mode_fills_the_cache_as_it_predicts(tmp_path):
    backbone, image = Noisy(torch.nn.BatchNorm2d(3), torch.nn.Dropout()), 5 + torch.rand(3, 4, 6)
    ((found,),) = FeatureCache(tmp_path, backbone, "", backbone.state_dict()).features([image])
    torch.testing.assert_close(found, image, atol=5e-3, rtol=0)
    assert backbone[1].training and not backbone[0].running_mean.any()


@pytest.mark.parametrize(
    ("frozen_stages", "message"), [(1, "needs a frozen backbone"), (2, "other pixels")]
)
def test_what_it_cannot_serve_is_refused(frozen, frozen_stages, message):
    frozen.model.backbone.frozen_stages = frozen_stages
    frozen.train_dataloader.dataset.pipeline.insert(2, dict(type="PhotoMetricDistortion"))
    with pytest.raises(ValueError, match=message):
        build_runner(frozen).train()


def test_a_disk_that_is_too_small_is_refused_before_filling(frozen, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match=r"needs about .* MB"):
        build_runner(frozen).train()
    assert not list(Path(frozen.default_hooks.feature_cache.folder).rglob("*.npz"))
