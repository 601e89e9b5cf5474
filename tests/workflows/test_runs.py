import json

import pytest
from mmengine.config import Config

from reot_mm.runtime.configs import load_config
from reot_mm.workflows.compare.comparison import make_arms
from reot_mm.workflows.compare.pool import plan_slots
from reot_mm.workflows.compare.runs import plan_run
from reot_mm.workflows.methods import with_method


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
    ("text", "message"), [(json.dumps(dict(format=2)), "Upgrade"), ('{"for', "damaged")]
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
    assert [cfg.lr for cfg in make_arms(paths).values()] == [0, 1]
    with pytest.raises(ValueError, match="given twice"):
        make_arms([paths[0], paths[0]])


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
    arms = make_arms([name], ["balanced_softmax", "reot"], options)
    assert arms["balanced_softmax"].model.head.loss.smooth_toward == "prior"
    with pytest.raises(ValueError, match=r"as NAME:gamma=1"):
        make_arms([name], ["focal"], {"model.head.loss.gamma": 1})
