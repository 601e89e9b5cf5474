import json
import math
import os
from types import SimpleNamespace

import pytest
import torch
from mmengine.config import Config

from reot_mm.reports.comparison import write_comparison
from reot_mm.runtime.configs import load_config
from reot_mm.workflows.compare import runs
from reot_mm.workflows.compare.comparison import Comparison, make_plans
from reot_mm.workflows.compare.fingerprints import Fingerprints
from reot_mm.workflows.compare.pool import plan_slots
from reot_mm.workflows.compare.stage import Observer
from reot_mm.workflows.methods import plan_method, with_method
from tests.runtime.toy import toy_runner

pytestmark = pytest.mark.one_stack


def plan_run(method, cfg, seed, folder):
    return runs.plan_run(method, plan_method(cfg, None), seed, folder, Fingerprints())


def test_a_run_is_known_by_its_settings_seed_and_files(tmp_path):
    def folder(arm="a", seed=0, **settings):
        dataset = dict(data_root=str(tmp_path), ann_file="list.txt")
        return plan_run(
            arm, Config(dict(dataset=dataset, lr=0.1) | settings), seed, tmp_path
        ).folder

    (tmp_path / "list.txt").write_text("a.jpg 0")
    first = folder()
    assert folder(arm="renamed", work_dir="elsewhere") == first
    assert len({first, folder(seed=1), folder(lr=0.2)}) == 3
    (tmp_path / "list.txt").write_text("a.jpg 10")
    assert folder() != first


@pytest.mark.parametrize(
    ("text", "message"),
    [(json.dumps(dict(format=2)), "Upgrade"), ('{"for', "damaged"), ("null", "damaged")],
)
def test_a_result_that_cannot_be_read_is_not_overwritten(tmp_path, text, message):
    run = plan_run("a", Config({}), 0, tmp_path)
    run.folder.mkdir(parents=True)
    (run.folder / "result.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        run.result()


def test_jobs_get_a_visible_gpu_each(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in plan_slots(None)] == ["5", "3"]
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in plan_slots(3)] == ["5", "3", "5"]


def test_configs_of_one_name_stay_apart_and_repeats_are_refused(tmp_path):
    paths = [tmp_path / folder / "config.py" for folder in "ab"]
    for index, path in enumerate(paths):
        path.parent.mkdir()
        path.write_text(f"lr = {index}")
    assert [plan.cfg.lr for plan in make_plans(paths).values()] == [0, 1]
    with pytest.raises(ValueError, match="given twice"):
        make_plans([paths[0], paths[0]])


def test_swapping_the_loss_keeps_the_recipe_and_only_reot_keeps_its_tuning():
    cfg = Config(
        dict(
            model=dict(head=dict(type="LinearClsHead", loss=dict(type="REOTLoss", gamma=0.5))),
            custom_hooks=[dict(type="EMAHook"), dict(type="QSchedulerHook", begin=2, end=4)],
        )
    )
    cfg.model.head.loss.label_smoothing = 0.1
    reot, ldam = with_method(cfg, "reot:lam=0.9, end=5"), with_method(cfg, "ldam")
    assert reot.model.head.loss == dict(type="REOTLoss", gamma=0.5, lam=0.9, label_smoothing=0.1)
    assert reot.default_hooks.q_scheduler == dict(type="QSchedulerHook", begin=2, end=5)
    assert ldam.model.head == dict(
        type="CosineClsHead", loss=dict(type="LDAMLoss", label_smoothing=0.1)
    )
    assert ldam.default_hooks.q_scheduler == dict(type="QSchedulerHook", begin=0.8, unit="fraction")
    assert reot.custom_hooks == ldam.custom_hooks == [dict(type="EMAHook")]
    assert len(cfg.custom_hooks) == 2


def test_a_contrastive_config_keeps_the_settings_of_its_own_loss():
    cfg = load_config("resnet50_tsc_8xb32-400e_inat2018")
    assert with_method(cfg, "tsc:lam=1").model.loss == cfg.model.loss | dict(lam=1)
    assert with_method(cfg, "kcl").model.loss == dict(type="KCLLoss", temperature=0.07)


def test_baselines_keep_the_recipe_and_dropped_options_are_refused():
    name = "resnet8_reot_20e_cifar10-lt-folders"
    options = {"model.head.loss.smooth_toward": "prior", "model.head.loss.gamma": 0.5}
    arms = make_plans([name], ["balanced_softmax", "reot"], options)
    assert arms["balanced_softmax"].cfg.model.head.loss.smooth_toward == "prior"
    with pytest.raises(ValueError, match=r"as NAME:gamma=1"):
        make_plans([name], ["focal"], {"model.head.loss.gamma": 1})


def test_files_that_swap_their_contents_make_another_run(tmp_path):
    files = [tmp_path / name for name in ("train.txt", "val.txt")]
    cfg, folders = Config({file.stem: dict(ann_file=str(file)) for file in files}), set()
    for texts in ("ab", "ba"):
        for file, text in zip(files, texts, strict=True):
            file.write_text(text)
            os.utime(file, ns=(0, len(folders)))
        folders.add(plan_run("a", cfg, 0, tmp_path).folder)
    assert len(folders) == 2


def test_ranks_share_the_gpus_and_threads_are_as_asked(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,3,4")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    slots = [
        (each["CUDA_VISIBLE_DEVICES"], each["OMP_NUM_THREADS"]) for each in plan_slots(None, 2)
    ]
    assert slots == [("0,1", "3"), ("2,3", "3")]
    with pytest.raises(ValueError, match="--gpus-per-run is 8"):
        plan_slots(None, 8)


@pytest.mark.parametrize(("scaled", "overflows"), [(False, 1), (True, 21)])
def test_only_a_loss_scaler_excuses_an_overflow_and_not_for_long(tmp_path, scaled, overflows):
    runner, observer = toy_runner(tmp_path), Observer(tmp_path / "progress.json", 0, 1)
    runner.optim_wrapper = SimpleNamespace(**dict(loss_scaler=None) if scaled else {})
    for loss in ([math.inf] * (overflows - 1) + [1.0]) * 2 + [math.inf] * (overflows - 1):
        observer.reported_at = 0
        observer.after_train_iter(runner, 0, outputs=dict(loss=torch.tensor(loss)))
    observer.reported_at = 0
    with pytest.raises(FloatingPointError, match="Lower the learning rate"):
        observer.after_train_iter(runner, 0, outputs=dict(loss=torch.tensor(math.nan)))


def test_a_report_says_when_the_test_set_is_the_validation_set(classifier, tmp_path):
    for same in (False, True):
        if same:
            classifier.test_dataloader = classifier.val_dataloader
        write_comparison(Comparison([plan_run("a", classifier, 0, tmp_path)], "test"), tmp_path)
        said = (tmp_path / "comparison.md").read_text("utf-8")
        assert ("on the validation set" in said) == same != ("on the test set" in said)
