import shutil
import sys

import pytest
from mlflow import MlflowClient
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import reot_mm
from reot_mm.environment import find_fault
from tests.helpers import logged, saved, tiny_classifier


@pytest.fixture
def config(squares, tmp_path):
    data = shutil.copytree(squares, tmp_path / "data")
    for split in ("train", "test"):
        (data / split / "c").rename(data / split / "cup (paper)")
    cfg = tiny_classifier(data, tmp_path / "work")
    cfg.val_evaluator.classwise = cfg.test_evaluator.classwise = True
    cfg.default_hooks.logger.interval = 1
    return saved(cfg, tmp_path)


def test_tensorboard_gets_what_the_log_has(config, tmp_path):
    run = reot_mm.train(config, loss="reot:gamma=1", track="tensorboard")
    events = EventAccumulator(str(tmp_path / "work/tensorboard/reot_gamma=1,_seed_0")).Reload()
    losses = [each.value for each in events.Scalars("loss")]
    assert len(losses) > 5 and losses == pytest.approx(logged(run.work_dir, "loss"))
    assert events.Scalars("accuracy/top1")[-1].value == pytest.approx(run.metrics["accuracy/top1"])
    assert "ensorboard" not in run.config.read_text().replace(str(tmp_path), "")


@pytest.mark.one_stack
def test_mlflow_has_a_run_for_each_method_and_seed(config, tmp_path):
    settings = dict(losses=["stock", "reot"], seeds=3, work_dir=tmp_path / "mine", split="val")
    table = reot_mm.compare(config, track="mlflow", jobs=2, **settings)
    client = MlflowClient(f"sqlite:///{tmp_path}/mine/mlflow/mlflow.db")
    runs = client.search_runs(client.get_experiment_by_name("mine").experiment_id)
    found = {x.info.run_name: (x.info.status, x.data.metrics["accuracy/top1"]) for x in runs}
    assert found == {
        f"{method}, seed 3": ("FINISHED", pytest.approx(own[3]["accuracy/top1"]))
        for method, own in table.scores.items()
    }
    assert any("recall/cup" in name for name in runs[0].data.metrics)
    again = reot_mm.compare(config, **settings)
    assert [run.folder for run in again.runs] == [run.folder for run in table.runs]


@pytest.mark.one_stack
def test_wandb_gets_the_config_and_the_metrics_and_no_file(config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    for name, value in dict(MODE="offline", ERROR_REPORTING="false").items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    (tmp_path / "private.py").write_text("password = 'hunter2'")
    reot_mm.train(config, track="wandb")
    (run,) = (tmp_path / "work/wandb").rglob("offline-run-*")
    (sent,) = (each.read_bytes() for each in run.glob("*.wandb"))
    assert b"accuracy/top1" in sent and b"REOTLoss" in sent and b"private.py" not in sent
    assert not [path for path in (run / "files").rglob("*") if path.is_file()]


def test_a_tracker_that_is_not_installed_stops_the_run_before_it_starts(config, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    monkeypatch.setattr("reot_mm.environment.find_fault", find_fault.__wrapped__)  # it remembers
    with pytest.raises(reot_mm.Refusal, match="pip install wandb"):
        reot_mm.train(config, track="wandb")
