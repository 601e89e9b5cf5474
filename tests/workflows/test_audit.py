"""Images are read by a small network with random weights, which tells colours apart."""

import csv
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from sklearn.metrics.pairwise import cosine_similarity

import reot_mm
from reot_mm.cli import main
from reot_mm.core.exemplars import Exemplars
from reot_mm.core.suspects import judge
from reot_mm.features.encoder import ImageEncoder
from tests.helpers import browser_at, scene

pytestmark = [pytest.mark.usefixtures("local_weights"), pytest.mark.one_stack]
SMALL = dict(backbone="resnet10t", image_size=32)
ODD = "=<img src=x> 猫"
COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), ODD: (40, 40, 200)}


def tinted(colour, seed, size=(48, 40)):
    return Image.blend(Image.new("RGB", size, colour), scene(seed, size), 0.25)


def test_wrong_labels_twin_classes_and_copies_in_a_browser(monkeypatch):
    counts = {"red": 14, "crimson": 14, "green": 20, ODD: 6, "lone": 1}
    for place, (name, count) in enumerate(counts.items()):
        Path("data", name).mkdir(parents=True)
        for index in range(count):
            colour = (COLOURS | dict(crimson=COLOURS["red"], lone=(0, 0, 0)))[name]
            tinted(colour, 100 * place + index).save(f"data/{name}/{index}.png")
    Path(f"data/{ODD}/5.png").rename("data/green/moved.png")
    ImageOps.mirror(Image.open("data/red/0.png")).save("data/crimson/mirrored.png")
    shutil.copy("data/green/0.png", "data/green/again.png")
    before = {path: path.read_bytes() for path in Path("data").rglob("*.*")}
    flags = ["audit", "data", "--out", "out", "--backbone", "resnet10t", "--image-size", "32"]
    assert main(flags) == 0 and main(flags) == 1
    assert before == {path: path.read_bytes() for path in Path("data").rglob("*.*")}
    header, first, *_ = csv.reader(Path("out/suspects.csv").read_text().splitlines())
    assert header[:4] == ["path", "label", "suggested", "score"]
    assert [Path(first[0]).name, *first[1:3]] == ["moved.png", "green", f"'{ODD}"]

    monkeypatch.setattr(ImageEncoder, "read", None)  # all is cached
    found = reot_mm.audit("data", **SMALL)
    assert [(x.name, x.judged) for x in found.classes[:2]] == [("lone", False), (ODD, True)]
    assert [pair[:2] for pair in found.alike] == [("crimson", "red")]
    assert [(x.differ, len(x.images)) for x in found.copies] == [(True, 2), (False, 2)]
    assert not any("moved" in x.path for row in found.classes for x in row.typical)
    with browser_at(Path("out/audit.html")) as browser:
        text = browser.find_element("tag name", "body").text
        sources = browser.execute_script(
            "return [...document.images].map(i => i.src).filter(Boolean)"
        )
        assert browser.execute_script("return document.images[0].naturalWidth") > 40
        assert browser.execute_script("return document.body.scrollWidth <= innerWidth")
    assert f"resembles {ODD}" in text and all(x.startswith("data:image/jpeg") for x in sources)


def test_objects_are_judged_by_their_crops():
    names, images, objects = list(COLOURS), [], []
    for key in range(12):
        photo = Image.new("RGB", (160, 60))
        for label, colour in enumerate(COLOURS.values()):
            photo.paste(tinted(colour, 3 * key + label), (54 * label, 10))
            box = [54 * label + 4, 14, 40, 32]
            objects.append(dict(id=len(objects), image_id=key, category_id=label, bbox=box))
        photo.save(f"{key}.png")
        images.append(dict(id=key, file_name=f"{key}.png", width=160, height=60))
    objects[7]["category_id"] = 0
    categories = [dict(id=key, name=name) for key, name in enumerate(names)]
    Path("a.json").write_text(
        json.dumps(dict(images=images, annotations=objects, categories=categories))
    )
    found = reot_mm.audit("a.json", out="out", copies="identical", **SMALL)
    (only,) = found.suspects
    assert (Path(only.path).name, *only[1:3], only.box) == ("2.png", *names[:2], (58, 14, 40, 32))
    assert (
        Path("out/suspects.csv")
        .read_text()
        .splitlines()[1]
        .endswith(f"train,58,14,40,32,{only.id},,")
    )
    assert len(repr(found)) < 100 and found.wrong == found.stop == 1


def test_a_rare_class_is_not_suspect_for_being_rare():
    labels = np.repeat([0, 1], [2000, 40])
    points = torch.randn(2040, 8) + 2.5 * torch.eye(8)[labels]
    doubted = judge(points, [8], labels, np.arange(2040), 2).suggested != labels
    assert doubted[labels == 1].mean() < 0.15 and 0.01 < doubted[labels == 0].mean() < 0.15


def test_no_object_vouches_for_another_of_its_photo():
    """The labels are by chance, and only the photo tells them."""
    photos = np.repeat(np.arange(400), 5)
    points = torch.randn(400, 600)[photos] + 0.01 * torch.randn(2000, 600)
    assert (judge(points, [600], photos % 2, photos, 2).suggested != photos % 2).mean() > 0.4


def test_a_class_is_as_near_as_its_nearest_fifteenth_on_other_photos():
    labels = np.repeat([0, 1, 3], [45, 8, 2])
    photos = np.concatenate([np.arange(53) // 3, [99, 99]])
    points = torch.randn(55, 6)
    found = Exemplars(points, labels, photos, 4).cosines(points, torch.from_numpy(photos))
    spread = points.std(0, correction=0)
    alike = cosine_similarity((points - points.mean(0)) / (spread + 0.3 * spread.median()))
    for row, label in np.ndindex(55, 4):
        own = np.sort(alike[row, (labels == label) & (photos != photos[row])])
        expected = own[-math.ceil(len(own) / 15) :].mean() if len(own) else -1
        assert found[row, label] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("share", [0, 0.05, 0.15])
def test_the_number_of_wrong_labels_is_estimated_although_classes_overlap(share):
    true = np.repeat(np.arange(10), [400, 300, 200, 150, 100, 60, 40, 30, 12, 8])
    points, rng = 3.2 * torch.eye(16)[true] + torch.randn(len(true), 16), np.random.default_rng(0)
    labels, changed = true.copy(), rng.choice(len(true), round(share * len(true)), replace=False)
    labels[changed] = (labels[changed] + rng.integers(1, 10, len(changed))) % 10
    found = judge(points, [16], labels, np.arange(len(true)), 10)
    assert found.wrong == pytest.approx(len(changed), rel=0.2, abs=8)
    assert (found.suggested != labels).sum() > len(changed) + 30 and found.skill > 0.5
    assert np.isin(found.listed[: len(changed)], changed).sum() >= 0.8 * len(changed)


def test_classes_that_the_networks_cannot_tell_apart_are_a_warning():
    for seed in range(60):
        Path("data", name := "abc"[seed % 3]).mkdir(parents=True, exist_ok=True)
        scene(seed).save(f"data/{name}/{seed}.png")
    found = reot_mm.audit("data", **SMALL)
    assert "can hardly tell" in found.warnings[0] and found.stop < 6


def test_molecules_and_too_much_data_are_refused(squares, monkeypatch):
    Path("m.csv").write_text("smiles,y\nCC,0\nCO,1\nCN,0\n")
    with pytest.raises(reot_mm.Refusal, match="An audit is not available"):
        reot_mm.audit("m.csv", label="y")
    monkeypatch.setattr("reot_mm.workflows.audit.MAX_AUDITED", 100)
    with pytest.raises(reot_mm.Refusal, match=r"230 labels .* up to 100"):
        reot_mm.audit(squares, **SMALL)
