"""Editing the data never changes what an old run means, nor passes for the old data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.dataset import BaseDataset
from PIL import Image

from reot_mm.cli import main
from reot_mm.data.manifest import Manifest
from reot_mm.runtime import label_copies
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.configs import load_config
from reot_mm.workflows.compare.fingerprints import Fingerprints
from reot_mm.workflows.evaluate import score_checkpoint
from reot_mm.workflows.methods import plan_method
from tests.helpers import drafted, edit_json, saved, tiny_classifier, write_class_folders

pytestmark = [pytest.mark.usefixtures("local_weights"), pytest.mark.one_stack]


class Listed(BaseDataset):
    def __init__(self, samples, classes="ab"):
        self.samples = samples
        super().__init__(metainfo=dict(classes=tuple(classes)))

    def load_data_list(self):
        return self.samples


def test_the_hash_covers_pixels_labels_and_outlines_but_not_places_or_order():
    def hashed(name="a.png", text="one", order=1, classes="ab", **changed):
        Path(name).write_text(text)
        box = dict(bbox=[0, 0, 4, 4], bbox_label=0, mask=[[0, 0, 4, 0, 4, 4]]) | changed
        samples = [dict(img_path=name, instances=[box]), dict(img=np.eye(2), instances=[])]
        return Manifest.of(Listed(samples[::order], classes)).hash

    assert hashed() == hashed(name="moved.png") == hashed(order=-1)
    changes = dict(text="two", classes="ax", bbox_label=1, bbox=[0, 0, 4, 5], ignore_flag=1)
    changes["mask"] = [[0, 0, 4, 0, 0, 4]]
    assert len({hashed(), *(hashed(**{key: changes[key]}) for key in changes)}) == 7


@pytest.fixture
def small():
    write_class_folders(Path("data/train"), dict(a=8, b=4, c=4))
    write_class_folders(Path("data/test"), dict(a=4, b=4, c=4), seed=1)
    cfg = tiny_classifier(Path("data").resolve(), "work")
    cfg.train_dataloader.batch_size = 4
    return cfg


def test_another_image_under_the_same_name_is_another_run(small):
    def fingerprint():
        return Fingerprints().current(plan_method(small, None), 0)

    seen = [fingerprint(), fingerprint()]
    Image.new("RGB", (32, 32)).save("data/test/a/0.png")
    seen.append(fingerprint())
    shutil.move("data/train/a/7.png", "data/train/b")
    assert seen[0] == seen[1] and len({*seen, fingerprint()}) == 3


def test_resuming_on_other_data_is_refused_and_loses_nothing(small, capsys):
    command = ["train", saved(small, "."), "--resume", "--cfg-options"]
    assert main([*command, "train_cfg.max_epochs=1"]) == 0
    kept = {path: path.read_bytes() for path in (Path("work/config.py"), Path("work/data.json"))}
    (stored,) = json.loads(kept[Path("work/data.json")])["train"]["samples"][-1:]
    assert Path(stored[0]).parts[-2:] == ("c", "3.png") and stored[2] == [2]
    shutil.move("data/train/a/7.png", "data/train/b")
    assert main([*command, "train_cfg.max_epochs=2"]) == 1
    assert "have changed since" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in kept} == kept
    shutil.move("data/train/b/7.png", "data/train/a")
    assert main([*command, "train_cfg.max_epochs=2"]) == 0


def test_a_score_on_trained_images_says_so_also_a_generation_later(small, capsys):
    config = saved(small, ".")
    assert main(["train", config]) == 0
    assert main(["test", config, "work/epoch_1.pth"]) == 0
    assert "trained on" not in capsys.readouterr().out
    for index in range(4):  # half of the folder is the test set
        shutil.move(f"data/train/a/{index}.png", f"data/test/a/old{index}.png")
    options = ["--work-dir", "on", "--cfg-options", "load_from=work/epoch_1.pth"]
    assert main(["train", config, "--no-validate", *options]) == 0
    whole = dict(small.test_dataloader.dataset.dataset)
    small.test_dataloader.dataset = whole
    assert main(["test", saved(small, ".", "whole"), "on/epoch_1.pth"]) == 0
    assert "trained on 4 of the test samples" in capsys.readouterr().out


def test_a_comparison_says_so_under_its_table(small, capsys):
    small.test_dataloader.dataset = small.train_dataloader.dataset
    assert main(["compare", saved(small, "."), "--seeds", "0"]) == 0
    assert "trained on 16 of the scored samples" in " ".join(capsys.readouterr().out.split())


def test_folds_refuse_weights_that_have_seen_their_samples(small, capsys):
    config = saved(small, ".")
    assert main(["train", config]) == 0
    stored = read_checkpoint("work/epoch_1.pth")
    del stored["meta"]["reot"]
    torch.save(stored, "unrecorded.pth")
    for name, message in (("work/epoch_1.pth", "trained on 16"), ("unrecorded.pth", "no record")):
        assert main(["compare", config, "--folds", "2", "--cfg-options", f"load_from={name}"]) == 1
        assert message in capsys.readouterr().err


def test_a_runs_config_reads_the_labels_that_it_had(detector, scenes, monkeypatch):
    shutil.copytree(scenes[0], "data")
    text = (
        Path(saved(detector, ".")).read_text().replace(str(scenes[0]), str(Path("data").resolve()))
    )
    Path("config.py").write_text(text)
    assert main(["train", "config.py", "--no-validate", "--work-dir", "work"]) == 0
    shutil.move("work", "moved")

    def scores():
        cfg = load_config("moved/config.py", dict(work_dir="tested"))
        return score_checkpoint(cfg, "moved/iter_2.pth")

    before = scores()
    edit_json(Path("data/val.json"), lambda contents: contents["categories"].reverse())
    Path("data/classes.txt").write_text("another\n")
    assert scores() == pytest.approx(before, nan_ok=True)
    named = {"test_evaluator.ann_file": str(Path("data/val.json").resolve())}
    assert load_config("moved/config.py", named).test_evaluator.ann_file.endswith("data/val.json")
    assert load_config("config.py").test_evaluator.ann_file.endswith("data/val.json")

    monkeypatch.setattr(label_copies, "LARGEST_COPY", 0)
    label_copies.write_run_config(Path("large/config.py"), load_config("config.py").to_dict())
    Path("data/classes.txt").write_text("yet another\n")
    with pytest.raises(ValueError, match=r"classes\.txt has changed since the run"):
        load_config("large/config.py")


def test_an_old_checkpoint_is_not_scored_against_renumbered_classes(capsys):
    write_class_folders(Path("data"), dict(a=5, b=5))
    flags = ("data", "--freeze", "--backbone", "resnet10t", "--image-size", 32, "--force")
    drafted(*flags)
    assert main(["train", "mine.py", "--work-dir", "work"]) == 0
    Path("copy.py").write_text(Path("mine.py").read_text())
    Path("data/a").rename("data/z")
    drafted(*flags)
    for config, message in (("mine.py", "another order"), ("copy.py", "other classes")):
        assert main(["test", config, "work/epoch_10.pth"]) == 1
        assert message in capsys.readouterr().err
