import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from hypothesis import settings
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.visualization import Visualizer
from PIL import Image
from pycocotools import mask as rle

from reot_mm.runtime.configs import load_config
from reot_mm.workflows.demo.digits import SIDE, write_digit_scenes
from tests.helpers import tiny_classifier, tiny_detector, write_class_folders, write_encoder

WIDE = 110

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")
# Tests run side by side, and so do the processes that they start.
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    yield
    DefaultScope._instance_dict.clear()
    for kind in (Visualizer, *Visualizer.__subclasses__()):
        kind._instance_dict.clear()  # or every Runner would log into the first one's folder


@pytest.fixture(scope="session")
def real_data():
    """A folder with lvis/lvis_v0.5_val_100.json (from lvis-api), a COCO sample in coco_small/,
    ogb/ogbg_molbbbp, ogb/ogbg_molbace, moleculenet/BBBP.csv, the list files in imagenet_lt/ and
    inat2018/, and formats.tar.xz (100 VOC photos in six formats).
    """
    if "REOT_DATA" not in os.environ:
        pytest.skip("set REOT_DATA to the folder of real data")
    return Path(os.environ["REOT_DATA"])


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The folder and categories of 16 training and 5 validation scenes of 10 classes."""
    folder = tmp_path_factory.mktemp("scenes")
    return folder, write_digit_scenes(folder, colours=1, train_images=16, val_images=5)


@pytest.fixture
def detector(scenes, tmp_path):
    """The config of a tiny Mask R-CNN with the three lines."""
    return tiny_detector(*scenes, tmp_path / "work")


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    """Class folders with a many-, a medium- and a few-shot class."""
    folder = tmp_path_factory.mktemp("squares")
    write_class_folders(folder / "train", dict(a=110, b=24, c=6))
    write_class_folders(folder / "test", dict(a=30, b=30, c=30), seed=1)
    return folder


@pytest.fixture
def classifier(squares, tmp_path):
    """The reduced CIFAR recipe's config, for one epoch of the squares."""
    return tiny_classifier(squares, tmp_path / "work")


@pytest.fixture
def pretraining(squares, tmp_path):
    """The reduced contrastive recipe's config, for three steps on the squares."""
    cfg = load_config("resnet8_reot_16e_cifar10-lt-folders")
    cfg = Config.fromstring(cfg.pretty_text.replace("data/cifar10_lt100", str(squares)), ".py")
    cfg.model.num_classes = 3
    cfg.train_dataloader.update(batch_size=12, num_batch_per_epoch=3)
    cfg.train_cfg.update(max_epochs=1, val_interval=1)
    cfg.param_scheduler, cfg.randomness, cfg.work_dir = None, dict(seed=0), str(tmp_path / "work")
    return cfg


@pytest.fixture
def coco(scenes, tmp_path):
    """The scenes as plain COCO files, with gaps in the ids and other ids and order in val.

    They are widened, since a square image hides a swap of height and width.
    """
    root = shutil.copytree(scenes[0], tmp_path / "my dätä")
    for split in ("train", "val"):
        contents = json.loads((root / f"{split}.json").read_text())
        renumber = (lambda key: 7 * key) if split == "train" else (lambda key: 50 - 2 * key)
        for category in contents["categories"]:
            category["id"] = renumber(category["id"])
            del category["frequency"]
        for annotation in contents["annotations"]:
            annotation.update(category_id=renumber(annotation["category_id"]), iscrowd=0)
            mask = np.pad(rle.decode(annotation["segmentation"]), ((0, 0), (0, WIDE - SIDE)))
            counts = rle.encode(np.asfortranarray(mask))["counts"].decode()
            annotation["segmentation"] = dict(size=[SIDE, WIDE], counts=counts)
        for image in contents["images"]:
            del image["neg_category_ids"], image["coco_url"]
            image["width"], path = WIDE, root / image["file_name"]
            Image.open(path).crop((0, 0, WIDE, SIDE)).save(path)
        if split == "val":
            contents["categories"].reverse()
        empty = contents["images"][0]["id"]
        contents["annotations"] = [a for a in contents["annotations"] if a["image_id"] != empty]
        contents["annotations"][0]["iscrowd"] = 1
        (root / f"{split}.json").write_text(json.dumps(contents), encoding="utf-8-sig")
    return root


@pytest.fixture
def local_weights(monkeypatch, tmp_path):
    """timm loads a file of ours, not the hub's."""
    torch.save(weights := timm.create_model("resnet10t").state_dict(), tmp_path / "weights.pth")
    listed = timm.models._registry._model_pretrained_cfgs["resnet10t"]
    monkeypatch.setattr(listed, "file", str(tmp_path / "weights.pth"))
    monkeypatch.chdir(tmp_path)
    return weights


@pytest.fixture
def local_vit(local_weights, monkeypatch, tmp_path):
    torch.save(timm.create_model("test_vit").state_dict(), tmp_path / "vit.pth")
    listed = timm.models._registry._model_pretrained_cfgs["test_vit"]
    monkeypatch.setattr(listed, "file", str(tmp_path / "vit.pth"))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a SigLIP model in open_clip's layout, with random weights."""
    return write_encoder(tmp_path_factory.mktemp("encoder"))
