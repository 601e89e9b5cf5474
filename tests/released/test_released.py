"""What users wrote or stored with a release keeps working. Each folder here was made by one."""

import json
import shutil
from pathlib import Path

import pytest

import reot_mm
from reot_mm.cli import main
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.configs import load_config
from tests.helpers import ROOT, shipped_prediction
from tests.released.surface import surface

CORRECTED = {"smooth_toward"}  # defaults that gave wrong results; each is in CHANGELOG.md
RELEASES = sorted(path.parent for path in ROOT.glob("tests/released/*/surface.json"))


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release(request, tmp_path, monkeypatch):
    source = ROOT / "tests/released" / request.param
    monkeypatch.chdir(folder := shutil.copytree(source, tmp_path / "release"))
    return folder


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_names_arguments_flags_and_configs_are_kept(release):
    released, present = json.loads((release / "surface.json").read_text()), surface()
    assert released.keys() <= present.keys()
    for name, arguments in released.items():
        assert arguments.keys() <= present[name].keys(), name
        kept = {
            key: {was, was.replace("None values", "? values")} for key, was in arguments.items()
        }
        changed = {key for key in arguments if present[name][key] not in kept[key]}  # or optional
        assert changed <= CORRECTED, name
        added = present[name].keys() - arguments.keys()
        assert [key for key in added if present[name][key].startswith("required")] == []


def test_a_comparison_keeps_its_finished_runs(release):
    stored = json.loads((release / "compared/comparison.json").read_text())
    command = "compare config.py --losses softmax reot --seeds 0 --work-dir compared"
    assert main(command.split()) == 0
    again = json.loads((release / "compared/comparison.json").read_text())
    for old, new in zip(stored["runs"], again["runs"], strict=True):
        assert {key: new[key] for key in old} == old | {x: False for x in old if "checked" in x}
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


@pytest.fixture
def detector(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/0.2.0/detector", tmp_path / "release"))


def read(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize(
    ("folder", "flags"), [("compared", ""), ("staged", "--losses stock+norcal")]
)
def test_a_detectors_comparison_keeps_its_runs_and_details(detector, folder, flags):
    (old,) = read(f"{folder}/comparison.json")["runs"]
    assert main(f"compare config.py --seeds 0 --work-dir {folder} {flags}".split()) == 0
    assert read(f"{folder}/comparison.json")["runs"] == [old | dict(files_checked=False)]
    page = Path(folder, "comparison.html").read_text("utf-8")
    assert "unchecked" in page and ("taken for" in page) == (folder == "compared")


def test_a_detector_scores_and_predicts_as_it_did(detector, capsys):
    model = ["config.py", "epoch_25.pth"]
    for name, flags in (("noted", []), ("own", ["--thresholds", "thresholds.json"])):
        assert main(["predict", *model, "val.json", "--out", name, "--all-classes", *flags]) == 0
    assert "threshold 0.362, the best in validation" in capsys.readouterr().out
    old, new = ([x["score"] for x in read(name)["annotations"]] for name in ("found.json", "noted"))
    assert new == pytest.approx(old, abs=1e-4)
    assert min(x["score"] for x in read("own")["annotations"]) >= read("thresholds.json")["shared"]
    assert main(["score", "val.json", "found.json"]) == 0

    assert main(["test", *model, "--work-dir", "tested"]) == 0
    (scores,) = map(read, Path("tested").glob("*/2*.json"))
    stored = read("compared/comparison.json")["runs"][0]["scores"]
    for name in ("coco/segm_macro_F1c", "coco/segm_macro_F1_threshold"):
        assert scores[name] == pytest.approx(stored[name], abs=1e-4)


def test_a_detector_has_the_ap_that_its_release_gave(detector):
    """These weights give no equal scores on these photos. The order of such would move AP."""
    options = [
        "test_dataloader.dataset.ann_file=grainy.json",
        "test_evaluator.ann_file=grainy.json",
    ]
    command = ["test", "config.py", "epoch_50.pth", "--work-dir", "tested", "--cfg-options"]
    assert main([*command, *options]) == 0
    (scores,), released = map(read, Path("tested").glob("*/2*.json")), read("grainy-scores.json")
    assert {name: scores[name] for name in released} == pytest.approx(released, abs=1e-3)


def test_an_export_runs_in_the_toolkit_and_equals_a_new_one(detector):
    from mmdet.apis import DetInferencer

    for path in Path().glob("val*.png"):  # whose ties the check would take for differences
        path.rename(f"kept-{path}")
    assert main(["export", "config.py", "epoch_25.pth", "--out", "new"]) == 0
    old, new = (
        DetInferencer(f"{x}/config.py", f"{x}/weights.pth")("kept-val0.png")["predictions"][0]
        for x in ("shipped", "new")
    )
    assert old["scores"] and new["scores"] == old["scores"]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """What the folders of a default detector and a frozen classifier gave in 0.3.0."""
    monkeypatch.chdir(shutil.copytree(source := ROOT / "tests/released/0.3.0", tmp_path / "runs"))
    monkeypatch.syspath_prepend(source)
    monkeypatch.setenv("PYTHONPATH", str(source), prepend=":")
    return read("expected.json")


@pytest.mark.parametrize(
    ("folder", "kind"),
    [("detector", "detector"), ("shipped", "detector"), ("classifier", "classifier")],
)
def test_a_runs_folder_and_an_export_answer_as_they_did(runs, folder, kind):
    model, expected = reot_mm.load(folder), runs[kind]
    (found,) = model.predict(expected["photo"])
    assert model.threshold == expected["threshold"] and found.names == expected["names"]
    assert found.scores == pytest.approx(expected["scores"], abs=1e-4)


@pytest.mark.parametrize(("kind", "epochs"), [("detector", 60), ("classifier", 10)])
def test_a_run_scores_as_it_did_and_resumes(runs, kind, epochs):
    config, weights = f"{kind}/{kind}.py", f"{kind}/epoch_{epochs}.pth"
    assert main(["test", config, weights, "--work-dir", "tested"]) == 0
    (scores,) = map(read, Path("tested").glob("*/2*.json"))
    expected = runs[kind]["metrics"]
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=2e-3)
    more = {"train_cfg.max_epochs": epochs + 1}
    run = reot_mm.train(config, work_dir=kind, resume=True, cfg_options=more)
    assert run.checkpoint.name == f"epoch_{epochs + 1}.pth"


def test_an_onnx_export_runs_and_equals_a_new_one(runs):
    reot_mm.load("detector").export("new", onnx=True)
    expected = runs["detector"]
    for folder in ("shipped", "new"):
        found = shipped_prediction(folder, expected["photo"])
        assert [each["name"] for each in found] == expected["names"]
        assert [each["score"] for each in found] == pytest.approx(expected["scores"], abs=1e-3)


def test_a_namer_is_read_without_the_encoder_that_a_new_one_gets(runs):
    cfg = load_config("detector/detector.py")
    cfg.model.namer.update(encoder="timm/ViT-B-16-SigLIP2", weight=0.75, names=dict(about="x"))
    cfg.dump("detector/newer.py")
    model, expected = reot_mm.load("detector/newer.py", "detector/epoch_60.pth"), runs["detector"]
    assert model.predict(expected["photo"])[0].scores == pytest.approx(expected["scores"], abs=1e-4)


def test_a_frozen_classifier_goes_on_with_its_trained_head(runs):
    import tiny_backbone  # noqa: F401

    cfg = load_config(reot_mm.init("photos", out="more.py", weights="classifier"))
    assert cfg.model.backbone.frozen and not cfg.model.head.get("prototypes")
    old, new = (
        read_checkpoint(x)["state_dict"] for x in ("classifier/epoch_10.pth", cfg.load_from)
    )
    assert new["head.fc.weight"].equal(old["head.fc.weight"])
