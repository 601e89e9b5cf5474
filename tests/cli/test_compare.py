import csv
import json
import signal
import subprocess
import sys
import time

import pytest

from reot_mm.cli import main
from reot_mm.workflows.evaluate import score_checkpoint
from tests.helpers import logged, saved


@pytest.mark.one_stack
def test_compares_keeps_finished_runs_and_survives_a_failure(classifier, tmp_path, capsys):
    work = tmp_path / "a comparison"
    command = ["compare", saved(classifier, tmp_path), "--work-dir", str(work), "--seeds", "0"]
    assert main([*command, "--losses", "softmax", "reot:class_weight=[1,2]", "reot"]) == 1
    output = capsys.readouterr()
    assert "one entry for each of the 3 logits" in output.err and "FAILED" in output.out
    results = {path: path.stat().st_mtime_ns for path in work.glob("runs/*/result.json")}
    assert len(results) == 2

    command.append("1")
    assert main([*command, "--losses", "softmax", "reot"]) == 0
    assert {path: path.stat().st_mtime_ns for path in results} == results
    report = json.loads((work / "comparison.json").read_text())
    scores = {(run["arm"], run["seed"]): run["scores"]["accuracy/top1"] for run in report["runs"]}
    gain = sum(scores["reot", seed] - scores["softmax", seed] for seed in (0, 1)) / 2
    with (work / "comparison.csv").open(encoding="utf-8-sig") as file:
        rows = {(row["arm"], row["metric"]): row for row in csv.DictReader(file)}
    assert float(rows["reot", "accuracy/top1"]["difference"]) == pytest.approx(gain)
    assert f"| ↳ change | 2 | {gain:+.1f} [" in (work / "comparison.md").read_text(encoding="utf-8")

    last = report["runs"][-1]
    alone = score_checkpoint(classifier, str(work / last["folder"] / "epoch_1.pth"))
    assert alone["accuracy/ece"] == pytest.approx(last["scores"]["accuracy/ece"], abs=1e-3)

    assert main([*command, "--losses", "reot", "--split", "val", "--metrics", "ece"]) == 0
    on_val = json.loads((work / "comparison.json").read_text())["runs"][-1]["scores"]
    assert [on_val["accuracy/ece"]] == logged(work / last["folder"], "accuracy/ece")[:1]
    assert main([*command, "--losses", "reot", "--metrics", "top9"]) == 1


@pytest.mark.one_stack
def test_an_interrupted_run_continues_from_its_checkpoint(classifier, tmp_path):
    classifier.train_cfg.max_epochs = classifier.train_cfg.val_interval = 8
    work = tmp_path / "compare"
    command = ["compare", saved(classifier, tmp_path), "--work-dir", str(work), "--seeds", "0"]
    with subprocess.Popen([sys.executable, "-m", "reot_mm", *command]) as process:
        while process.poll() is None and not any(work.glob("runs/*/last_checkpoint")):
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130 and not any(work.glob("runs/*/result.json"))
    assert main(command) == 0
    (run,) = json.loads((work / "comparison.json").read_text())["runs"]
    assert run["resumed"] and (work / run["folder"] / "epoch_8.pth").exists()


@pytest.mark.one_stack
def test_names_stay_text_in_the_spreadsheet_and_the_markdown(classifier, tmp_path):
    classifier.note = 'it\'s "quoted" \\ {{ braces }} é\n'
    config = saved(classifier, tmp_path, "=SUM(1)|<b>")
    assert main(["compare", config, "--work-dir", str(tmp_path), "--seeds", "0"]) == 0
    assert "\n'=SUM(1)|<b>,accuracy/top1" in (tmp_path / "comparison.csv").read_text("utf-8")
    assert r"| =SUM(1)\|\<b> | 1 |" in (tmp_path / "comparison.md").read_text("utf-8")
