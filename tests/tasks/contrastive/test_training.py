import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.logging import MessageHub
from mmengine.registry import MODELS, init_default_scope
from mmpretrain.datasets import CIFAR10, CIFAR100
from PIL import Image
from torchvision.transforms import GaussianBlur

from reot_mm import TwoViews
from reot_mm.cli import main
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.configs import SHIPPED, load_config
from reot_mm.runtime.launch import resume_from
from reot_mm.tasks.contrastive.hierarchy import class_distances
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import ROOT, free_port, logged, run, saved
from tests.tasks.classifier.test_datasets import write_archive

CONFIGS = sorted(p.stem for p in SHIPPED.glob("contrastive/*.py") if "folders" not in p.stem)
RECORDER = """
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class Recorder(Hook):
    def after_train_iter(self, runner, **_):  # before SyncBuffersHook would make them equal
        torch.save(runner.model.module.state_dict(), f"{runner.work_dir}/rank{runner.rank}.pt")
"""


def with_queue(cfg, method="tsc"):
    cfg.model.update(type="MomentumContrastive", queue_len=50, momentum=0.9)
    return with_method(cfg, method)


def test_the_queue_holds_the_newest_keys_at_any_batch_size(pretraining):
    init_default_scope("mmpretrain")
    model, seen = MODELS.build(with_queue(pretraining, "supcon").model), []
    before = model.key_encoder.module[0].conv1.weight
    for size in (7, 30, 60, 19):
        labels = torch.randint(3, (size,))
        kept = before.clone()
        model.backbone.conv1.weight.data += 1
        pairs = model.pair_up(*torch.randn(2, size, 3, 8, 8), labels)
        seen = labels.tolist() + seen
        assert model.queue_labels.tolist() == (seen + [-1] * 50)[:50]
        assert torch.equal(model.queue[:size], pairs.references[: min(size, 50)])
    torch.testing.assert_close(before, 0.9 * kept + 0.1 * model.backbone.conv1.weight)


def test_a_resume_restores_the_queue_centres_targets_and_phase(pretraining, tmp_path, capsys):
    cfg = with_queue(pretraining, "tsc:warmup=0.25")
    cfg.train_cfg.max_epochs = 2
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    build_runner(cfg).train()
    resume_from(cfg, f"{cfg.work_dir}/epoch_1.pth")
    stored, runner, first_step = read_checkpoint(cfg.load_from)["state_dict"], build_runner(cfg), {}
    loss = runner.model.loss_module

    def record(*_):
        if not first_step:
            first_step.update({k: v.clone() for k, v in runner.model.state_dict().items()})
            first_step["phase"] = loss._steps_after_warmup()

    runner.model.data_preprocessor.register_forward_pre_hook(record)
    capsys.readouterr()
    runner.train()
    assert "Placing" not in capsys.readouterr().out and first_step.pop("phase") == 2
    assert stored["loss_module.centres"].any() and stored["queue"].any()
    torch.testing.assert_close(first_step, dict(stored))


@pytest.mark.one_stack
def test_two_ranks_keep_equal_state_and_score_as_one(pretraining, tmp_path):
    (tmp_path / "recorder.py").write_text(RECORDER)
    cfg = with_queue(pretraining, "tsc:warmup=0")
    alone = Config(cfg.to_dict())
    cfg.custom_hooks = [dict(type="Recorder")]
    cfg.dump(config := str(tmp_path / "config.py"))
    with open(config, "a") as file:
        file.write("custom_imports = dict(imports=['reot_mm', 'recorder'])\n")
    run("bash", ROOT / "tools/dist_train.sh", config, 2, PORT=free_port(), PYTHONPATH=str(tmp_path))
    first, second = (torch.load(f"{cfg.work_dir}/rank{rank}.pt") for rank in (0, 1))
    shared = [key for key in first if "running_" not in key]  # BatchNorm's are each rank's own
    torch.testing.assert_close(
        *([each[k] for k in shared] for each in (first, second)), atol=0, rtol=0
    )
    assert (first["queue_labels"] >= 0).all()
    on_two = {key: logged(cfg.work_dir, key)[0] for key in ("knn/top1", "features/uniformity")}
    alone.load_from = f"{cfg.work_dir}/epoch_1.pth"
    on_one = build_runner(alone).val()
    assert on_two == pytest.approx({key: on_one[key] for key in on_two}, rel=1e-4)


def test_reasonability_and_the_plot(pretraining, tmp_path):
    (tmp_path / "tree.txt").write_text(
        '\ufeffMy own tree\nroot\tb and c\r\n;\nroot a\n"b and c", b\nb and c;c'
    )
    distances = class_distances(tmp_path / "tree.txt", "abc")
    assert distances.tolist() == [[0, 3, 3], [3, 0, 2], [3, 2, 0]]
    with pytest.raises(ValueError, match="lacks the class 'd'"):
        class_distances(tmp_path / "tree.txt", "ad")
    pretraining.model.neck.out_channels = 2
    files = dict(hierarchy=str(tmp_path / "tree.txt"), plot=str(tmp_path / "circle.png"))
    pretraining.val_evaluator[1].update(files)
    build_runner(with_method(pretraining, "tsc")).train()
    assert logged(pretraining.work_dir, "features/reasonability") == [pytest.approx(8 / 3)]
    assert (tmp_path / "circle.png").stat().st_size > 10_000


def test_a_probe_keeps_its_backbone_and_refuses_other_weights(classifier, tmp_path):
    init_default_scope("mmpretrain")
    weights, path = MODELS.build(classifier.model).state_dict(), str(tmp_path / "first.pth")
    classifier.model.type = "LinearProbe"
    with pytest.raises(ValueError, match="no checkpoint of stage one"):
        build_runner(classifier).train()
    classifier.model.checkpoint = path
    torch.save(dict(state_dict={f"encoder.{key}": each for key, each in weights.items()}), path)
    with pytest.raises(ValueError, match=r"does not fit .* backbone"):
        build_runner(classifier).train()
    torch.save(dict(state_dict=weights), path)
    trained = build_runner(classifier).train().state_dict()
    changed = {key for key in weights if not torch.equal(weights[key], trained[key])}
    assert changed == {"head.fc.weight", "head.fc.bias"}


@pytest.mark.one_stack
def test_compare_runs_both_stages_and_shares_the_first(pretraining, classifier, tmp_path):
    classifier.model.type = "LinearProbe"
    folder = tmp_path / "comparison"
    command = ["compare", saved(pretraining, tmp_path), "--seeds", "0", "--work-dir", str(folder)]
    command += ["--then", saved(classifier, tmp_path, "probe"), "--losses", "supcon"]
    for loss in ("reot", "ldam"):
        assert main([*command, "--then-loss", loss]) == 0
    (result,) = json.loads((folder / "comparison.json").read_text())["runs"]
    assert {"accuracy/top1", "knn/top1", "features/alignment"} <= result["scores"].keys()
    checkpoints = [read_checkpoint(str(path)) for path in folder.glob("runs/*/epoch_1.pth")]
    stems = [each["state_dict"]["backbone.conv1.weight"] for each in checkpoints]
    assert len(stems) == 3 and all(torch.equal(stem, stems[0]) for stem in stems)
    assert main([*command, "--cfg-options", "then.model.backbone.depth=14"]) == 1


@pytest.mark.parametrize("name", CONFIGS)
def test_shipped_configs_train_and_score(name, squares, tmp_path, monkeypatch):
    cfg = load_config(name)
    monkeypatch.chdir(tmp_path)
    text = cfg.pretty_text.replace("imbalance=100", "imbalance=10").replace("=224", "=32")
    cfg = Config.fromstring(text.replace("scale=256", "scale=32"), ".py")
    if "cifar" in name:
        classes = 100 if "cifar100" in name else 10
        stock = CIFAR100 if classes == 100 else CIFAR10
        write_archive(stock, tmp_path / f"data/cifar{classes}", classes, monkeypatch)
    else:
        dataset = cfg.train_dataloader.dataset
        shutil.copytree(squares / "test", f"{dataset.data_root}/train")
        for split in ("train", "val", "test"):
            lines = "".join(f"train/a/{index}.png {index % 2 * 999}\n" for index in range(8))
            Path(dataset.data_root, dataset.ann_file.replace("train", split)).write_text(lines)
    if "probe" in name:
        init_default_scope("mmpretrain")
        cfg.model.checkpoint = "first.pth"
        torch.save(MODELS.build(cfg.model).state_dict(), "first.pth")
    elif "cifar" in name:
        for part in ("references", "queries"):
            cfg.val_dataloader.dataset[part].indices = 4
    elif "tsc" in name:  # placing thousands of targets takes minutes
        monkeypatch.setattr("reot_mm.core.targets.STEPS", 0)
        if "inat" in name:
            monkeypatch.setattr(
                "reot_mm.tasks.contrastive.losses.match_targets", lambda *_: torch.arange(8142)
            )
    cfg.train_dataloader.update(batch_size=2, num_workers=0, num_batch_per_epoch=2)
    cfg.val_dataloader.update(batch_size=8, num_workers=0)
    if "probe" in name:
        cfg.val_dataloader.num_batch_per_epoch = 1
    cfg.train_cfg.update(max_epochs=1, val_interval=1)
    cfg.optim_wrapper.optimizer.lr, cfg.work_dir = 1e-5, "work"
    cfg.param_scheduler = [each for each in cfg.param_scheduler if "begin" not in each]
    cfg.default_hooks.checkpoint = None
    build_runner(cfg).train()
    assert len(logged("work", "accuracy/few" if "probe" in name else "knn/few")) == 1


def test_one_overflow_leaves_the_queue_and_the_centres_usable(pretraining):
    init_default_scope("mmpretrain")
    MessageHub.get_instance("overflow").update_info_dict(dict(iter=9, max_iters=10))
    model, labels = MODELS.build(with_queue(pretraining, "tsc").model).eval(), torch.arange(6) % 3
    views = torch.randn(2, 6, 3, 8, 8)
    spoilt = views.index_fill(1, torch.tensor([4]), torch.inf)
    assert not model.loss_module(model.pair_up(*spoilt, labels)).isfinite()
    assert model.loss_module(model.pair_up(*views, labels)).isfinite()
    assert model.queue.isfinite().all() and model.loss_module.centres.isfinite().all()


def test_the_blur_is_torchvisions():
    image = Image.fromarray(torch.randint(256, (40, 40, 3), dtype=torch.uint8).numpy())
    blurred = []
    for blur in (TwoViews(224, blur=1).view.transforms[-1].transforms[0], GaussianBlur(23)):
        torch.manual_seed(1)
        blurred.append(np.asarray(blur(image), int))
    assert np.abs(blurred[0] - blurred[1]).max() <= 2 < np.abs(blurred[0] - image).max()
