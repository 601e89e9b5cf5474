"""What users wrote or stored with a release keeps working. Each folder here was made by one."""

import json
import shutil

import pytest

from reot_mm.cli import main
from reot_mm.runtime.checkpoints import read_checkpoint
from tests.helpers import ROOT
from tests.released.surface import surface

RELEASES = sorted(path.parent for path in ROOT.glob("tests/released/*/surface.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(request.param, tmp_path / "release"))
    return folder


def test_names_arguments_flags_and_configs_are_kept(release):
    released, present = json.loads((release / "surface.json").read_text()), surface()
    assert released.keys() <= present.keys()
    for name, arguments in released.items():
        assert {key: present[name].get(key) for key in arguments} == arguments, name
        added = present[name].keys() - arguments.keys()
        assert [key for key in added if present[name][key].startswith("required")] == []


def test_a_comparison_keeps_its_finished_runs(release):
    stored = json.loads((release / "compared/comparison.json").read_text())
    command = "compare config.py --losses softmax reot --seeds 0 --work-dir compared"
    assert main(command.split()) == 0
    again = json.loads((release / "compared/comparison.json").read_text())
    for old, new in zip(stored["runs"], again["runs"], strict=True):
        assert {key: new[key] for key in old} == old
    assert not list(release.glob("compared/runs/*/*.pth"))
    assert "unchecked" in (release / "compared/comparison.md").read_text("utf-8")


def test_a_checkpoint_scores_as_it_did_and_resumes(release):
    stored = json.loads((release / "compared/comparison.json").read_text())["runs"][1]["scores"]
    assert main(["test", "config.py", "epoch_2.pth", "--work-dir", "tested"]) == 0
    (scores,) = (json.loads(path.read_text()) for path in release.glob("tested/*/2*.json"))
    assert scores["accuracy/ece"] == pytest.approx(stored["accuracy/ece"], abs=1e-3)

    command = "train config.py --resume epoch_2.pth --work-dir on --cfg-options"
    assert main([*command.split(), "train_cfg.max_epochs=3"]) == 0
    assert [path.name for path in release.glob("on/*.pth")] == ["epoch_3.pth"]
    old, new = (read_checkpoint(name)["meta"]["reot"] for name in ("epoch_2.pth", "on/epoch_3.pth"))
    assert new["loss_counts"] == old["loss_counts"] == {"head.loss_module": [6, 2]}
