import shlex
import sys
from pathlib import Path

import pytest

from reot_mm.cli import main
from reot_mm.workflows.runners import build_runner
from tests.helpers import ROOT, logged, run, saved


@pytest.mark.one_stack
@pytest.mark.parametrize("family", ["detector", "classifier"])
def test_training_is_brief_and_its_last_line_is_the_next_command(request, tmp_path, family):
    cfg = request.getfixturevalue(family)
    cfg.default_hooks.logger.interval = 1
    command = shlex.join([sys.executable, f"{ROOT}/tools/train.py", saved(cfg, tmp_path)])
    lines = run("bash", "-c", f"{command} 2>&1", cwd=tmp_path).splitlines()
    opening = lines[: next(index for index, line in enumerate(lines) if "eta: " in line)]
    assert len(opening) <= 40
    for topic in ("Data: ", "Model: ", "Prior: REOTLoss(lam=1", f"Files: {cfg.work_dir}"):
        assert any(topic in line for line in opening)
    assert "train_dataloader=dict(" in next(Path(cfg.work_dir).glob("*/*.log")).read_text()
    run(sys.executable, "-m", "reot_mm", *shlex.split(lines[-1])[1:], cwd=tmp_path)


def test_verbose_prints_the_log(classifier, tmp_path, capsys):
    assert main(["train", saved(classifier, tmp_path), "--verbose"]) == 0
    assert "train_dataloader=dict(" in capsys.readouterr().out


@pytest.mark.one_stack
def test_an_ascii_terminal_gets_escaped_names(coco):
    (coco / "train.json").write_text(
        (coco / "train.json").read_text("utf-8-sig").replace("colour0", "caf\\u00e9")
    )
    ascii_only = dict(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    command = (sys.executable, "-m", "reot_mm", "inspect", "train.json")
    assert r"0_caf\xe9" in run(*command, cwd=coco, **ascii_only)


def test_a_class_named_blossom_gets_its_own_recall_each_time(classifier):
    runner = build_runner(classifier)
    runner.train()
    for recall in (0.0, 100.0):
        runner.call_hook("after_val_epoch", metrics={"accuracy/recall/blossom": recall})
    assert logged(classifier.work_dir, "accuracy/recall/blossom") == [0, 100]
