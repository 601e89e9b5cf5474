import shutil
import sys
from pathlib import Path

import mmpretrain
import pytest
import torch
from mmengine.registry import MODELS, init_default_scope
from mmengine.runner import load_checkpoint
from mmpretrain.datasets import CIFAR10, CIFAR100

from reot_mm import CosineClsHead, PretrainedBackbone, ResNet10, SmallImageResNet
from reot_mm.runtime.configs import SHIPPED, load_config
from reot_mm.tasks.classifier import Classifier
from reot_mm.workflows.compare.stage import Observer, train_and_score
from reot_mm.workflows.evaluate import enable_visualization, score_checkpoint
from reot_mm.workflows.methods import with_method
from reot_mm.workflows.runners import build_runner
from tests.helpers import ROOT, free_port, logged, python_without, run, saved, write_class_folders
from tests.tasks.classifier.test_datasets import write_archive

CONFIGS = sorted(path.stem for path in SHIPPED.glob("*_lt/*.py"))
MIXES = dict(augments=[dict(type="Mixup", alpha=1.0), dict(type="CutMix", alpha=1.0)])


@pytest.mark.one_stack
@pytest.mark.parametrize("method", Classifier.methods)
def test_every_method_learns_and_tests_without_the_training_set(classifier, method):
    cfg = with_method(classifier, method)
    cfg.train_cfg.max_epochs = cfg.train_cfg.val_interval = 5
    runner = build_runner(cfg)
    runner.train()
    trained = runner.test()
    assert trained["accuracy/top1"] > 50
    assert trained["accuracy/few"] == trained["accuracy/recall/c"]
    cfg.train_dataloader.dataset.data_root = "not here"
    assert score_checkpoint(cfg, f"{cfg.work_dir}/epoch_5.pth") == trained


@pytest.mark.parametrize("method", ["reot", "softmax", "ldam", "cb_focal"])
def test_mixup_cutmix_and_label_smoothing(classifier, method):
    classifier.model.train_cfg = MIXES
    classifier.data_preprocessor.num_classes = 3
    classifier.model.head.loss.label_smoothing = 0.1
    runner, shapes = build_runner(with_method(classifier, method)), []
    loss = runner.model.head.loss_module
    loss.register_forward_pre_hook(lambda _, arguments: shapes.append(arguments[1].shape))
    model = runner.train()
    assert set(shapes) == {(16, 3)} and loss.label_smoothing == 0.1
    assert model.head.fc.weight.isfinite().all()


def test_groups_come_from_distinct_samples_and_the_prior_from_drawn_ones(classifier):
    loader = classifier.train_dataloader
    loader.dataset = dict(type="ClassBalancedDataset", dataset=loader.dataset, oversample_thr=0.5)
    runner = build_runner(classifier)
    assert runner.train().head.loss_module.class_counts == [110, 48, 24]
    assert runner.val_evaluator.metrics[0].train_counts == [110, 24, 6]


def test_a_stock_checkpoint_gets_its_groups_from_the_configs_training_set(classifier, tmp_path):
    init_default_scope("mmpretrain")
    torch.save(dict(state_dict=MODELS.build(classifier.model).state_dict()), tmp_path / "stock.pth")
    figures = score_checkpoint(classifier, str(tmp_path / "stock.pth"))
    assert figures["accuracy/medium"] == figures["accuracy/recall/b"]


def test_a_class_folder_missing_from_validation_is_refused(classifier, squares, tmp_path):
    shutil.copytree(squares / "test", tmp_path / "test", ignore=shutil.ignore_patterns("a"))
    classifier.val_dataloader.dataset.dataset.data_root = str(tmp_path)
    with pytest.raises(ValueError, match="'b' is label 0 there, not 1"):
        build_runner(classifier).train()


def test_post_hoc_adjustment_subtracts_the_log_shares_outside_a_runner(classifier):
    cfg = with_method(classifier, "logit_adjustment:tau=0.5")
    build_runner(cfg).train()
    model, images = MODELS.build(cfg.model).eval(), torch.randn(2, 3, 32, 32)
    with pytest.raises(RuntimeError, match="no class shares"):
        model(images, mode="predict")
    load_checkpoint(model, f"{cfg.work_dir}/epoch_1.pth", strict=True)
    expected = (model(images) - 0.5 * torch.tensor([110, 24, 6]).log()).softmax(1)
    actual = torch.stack([sample.pred_score for sample in model(images, mode="predict")])
    torch.testing.assert_close(actual, expected)


def test_backbones_and_the_cosine_head():
    def parameters(model):
        return sum(parameter.numel() for parameter in model.parameters())

    assert parameters(SmallImageResNet(32)) == pytest.approx(0.46e6, rel=0.02)
    assert parameters(ResNet10()) == pytest.approx(4.9e6, rel=0.01)
    head, features = CosineClsHead(5, 8, scale=16), torch.randn(3, 8)
    cosines = torch.cosine_similarity(features[:, None], head.fc.weight, dim=-1)
    torch.testing.assert_close(head((features,)), 16 * cosines)


@pytest.mark.parametrize("name", CONFIGS)
def test_shipped_configs_train_and_test(name, squares, tmp_path, monkeypatch):
    cfg = load_config(name)
    monkeypatch.chdir(tmp_path)
    classes = cfg.model.head.num_classes
    if "folders" in name:
        for split in ("train", "test"):
            for label in range(classes):
                folder = Path(f"data/cifar{classes}_lt100/{split}/{label}")
                folder.mkdir(parents=True)
                for name in ("0.png", "1.png"):
                    shutil.copy(squares / "test/a" / name, folder)
    elif "cifar" in name:
        stock = CIFAR10 if classes == 10 else CIFAR100
        write_archive(stock, tmp_path / f"data/cifar{classes}", classes, monkeypatch)
        cfg.train_dataloader.dataset.imbalance = 10
    else:
        shutil.copytree(squares / "test", "data/imagenet/train")
        for split in ("train", "val", "test"):
            lines = "train/a/0.png 0\ntrain/b/0.png 999\n"
            Path(f"data/imagenet/ImageNet_LT_{split}.txt").write_text(lines)
    for loader in filter(None, (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader)):
        loader.update(batch_size=2, num_workers=0, num_batch_per_epoch=1)
    cfg.train_cfg.update({"max_iters" if "max_iters" in cfg.train_cfg else "max_epochs": 2})
    cfg.param_scheduler, cfg.work_dir = None, "work"
    cfg.default_hooks.q_scheduler.update(begin=0, end=0, sharpen_at=0)
    runner = build_runner(cfg)
    assert len(runner.train().head.loss_module.class_counts) == classes
    assert "accuracy/few" in runner.test()


def test_runs_without_mmdet_or_compiled_mmcv(classifier, tmp_path):
    code = f"from reot_mm.cli import main; main(['train', {saved(classifier, tmp_path)!r}])"
    assert "accuracy/few" in python_without(["mmdet", "mmcv._ext", "lvis", "pycocotools"], code)


def test_the_toolkits_own_script_runs_it(classifier, tmp_path):
    script = Path(mmpretrain.__file__).parent / ".mim/tools/train.py"
    classifier.train_dataloader.num_workers = classifier.val_dataloader.num_workers = 1
    run(sys.executable, script, saved(classifier, tmp_path))
    assert len(logged(classifier.work_dir, "accuracy/few")) == 1


@pytest.mark.one_stack
def test_two_ranks_with_balanced_sampling_score_as_one(classifier, tmp_path):
    classifier.train_dataloader.sampler.type = "ClassBalancedSampler"
    classifier.custom_hooks = [dict(type="SyncBuffersHook")]  # or each rank keeps its own BatchNorm
    classifier.val_evaluator.type = "SinkhornAccuracy"
    command = ("bash", ROOT / "tools/dist_train.sh", saved(classifier, tmp_path), 2)
    run(*command, PORT=free_port(), CUDA_VISIBLE_DEVICES="")
    keys = ("top1", "few", "sinkhorn_whole_set_top1")
    on_two = {key: logged(classifier.work_dir, f"accuracy/{key}")[0] for key in keys}
    classifier.load_from = f"{classifier.work_dir}/epoch_1.pth"
    on_one = build_runner(classifier).val()  # 45 images, so one rank was padded
    assert on_two == {key: on_one[f"accuracy/{key}"] for key in on_two}


def test_bfloat16_trains_the_model_in_half_and_the_loss_in_full_precision(classifier):
    classifier.optim_wrapper.type = "BFloat16OptimWrapper"
    runner, types = build_runner(classifier), set()
    runner.model.head.loss_module.register_forward_hook(
        lambda _, arguments, loss: types.add((arguments[0].dtype, loss.dtype))
    )
    runner.train()
    assert types == {(torch.bfloat16, torch.float32)}


@pytest.mark.parametrize("method", ["ldam", "logit_adjustment"])
def test_testing_with_another_head_than_the_trained_one_is_refused(classifier, method):
    build_runner(with_method(classifier, method)).train()
    with pytest.raises(ValueError, match=r"does not fit the config's model: .* head"):
        score_checkpoint(classifier, f"{classifier.work_dir}/epoch_1.pth")


def test_a_comparison_scores_the_average_that_the_checkpoint_holds(classifier, tmp_path):
    classifier.custom_hooks = [dict(type="EMAHook", momentum=0.1)]
    result = train_and_score(classifier, tmp_path, Observer(tmp_path / "progress.json", 0, 1))
    expected = score_checkpoint(classifier, str(tmp_path / "epoch_1.pth"))
    assert result["scores"]["test"] == pytest.approx(expected)


def test_a_test_set_in_another_order_is_refused_before_training_and_after(classifier, tmp_path):
    classifier.test_dataloader.dataset.dataset.classes = ["b", "a", "c"]
    with pytest.raises(ValueError, match="'b' is label 0 there, not 1"):
        train_and_score(classifier, tmp_path, Observer(tmp_path / "progress.json", 0, 1))
    assert not list(tmp_path.glob("*.pth"))
    build_runner(classifier).train()
    with pytest.raises(ValueError, match="another order than the checkpoint"):
        score_checkpoint(classifier, str(tmp_path / "work/epoch_1.pth"))


@pytest.mark.parametrize("backbone", [dict(depth=14), dict(in_channels=1)])
def test_testing_with_another_backbone_than_the_trained_one_is_refused(classifier, backbone):
    build_runner(classifier).train()
    classifier.model.backbone.update(backbone)
    with pytest.raises(ValueError, match=r"does not fit the config's model: .*backbone"):
        score_checkpoint(classifier, f"{classifier.work_dir}/epoch_1.pth")


def test_show_dir_draws_every_image(classifier, tmp_path):
    build_runner(classifier).train()
    images = classifier.test_dataloader.dataset
    images.parts = 10
    images.dataset.pipeline = [dict(type="PackInputs")]
    images.dataset.data_root = str(tmp_path)
    for label in "abc":
        write_class_folders(tmp_path / "test", {label: 2})
        (tmp_path / f"test/{label}/0.png").rename(tmp_path / f"test/{label}/{label}0.png")
        (tmp_path / f"test/{label}/1.png").rename(tmp_path / f"test/{label}/{label}1.png")
    enable_visualization(classifier, False, str(tmp_path / "drawn"), 0)
    score_checkpoint(classifier, f"{classifier.work_dir}/epoch_1.pth")
    assert len(list((tmp_path / "drawn").glob("*.png"))) == 3


def test_sync_bn_that_would_drop_a_backbones_activations_is_refused():
    convert = torch.nn.SyncBatchNorm.convert_sync_batchnorm
    assert convert(PretrainedBackbone("resnet10t")).train().training
    with pytest.raises(ValueError, match="dropped the activations"):
        convert(PretrainedBackbone("mobilenetv3_small_050")).train()


def test_reot_beats_cross_entropy_on_the_rare_class(classifier):
    classifier.train_cfg.max_epochs = classifier.train_cfg.val_interval = 4
    classifier.param_scheduler = [dict(type="CosineAnnealingLR", convert_to_iter_based=True)]
    scores = {}
    for method in ("softmax", "reot"):
        (runner := build_runner(with_method(classifier, method))).train()
        scores[method] = runner.test()
    assert scores["reot"]["accuracy/few"] > scores["softmax"]["accuracy/few"] + 20
    assert scores["reot"]["accuracy/balanced"] > scores["softmax"]["accuracy/balanced"]


@pytest.mark.one_stack
def test_a_compiled_model_follows_the_schedule(classifier):
    classifier.default_hooks.logger.interval = 1
    classifier.default_hooks.q_scheduler.update(begin=0.3, end=0.6)
    classifier.train_dataloader.batch_size = 35
    classifier.optim_wrapper.optimizer = dict(type="SGD", lr=0.05)  # 2.1 cannot trace momentum
    build_runner(classifier).train()
    expected = logged(classifier.work_dir, "loss")
    classifier.compile = dict(backend="eager")
    build_runner(classifier).train()
    assert logged(classifier.work_dir, "loss") == pytest.approx(2 * expected, rel=1e-4)


def test_a_multi_label_head_gets_none_of_our_losses(classifier):
    classifier.model.head.type = "MultiLabelLinearClsHead"
    with pytest.raises(ValueError, match="MultiLabelLinearClsHead is a multi-label head"):
        build_runner(classifier)
    classifier.model.head.update(
        type="LinearClsHead", loss=dict(type="CrossEntropyLoss", use_sigmoid=True)
    )
    with pytest.raises(ValueError, match="multi-label head"):
        with_method(classifier, "stock")
