"""Unlabelled images. A tiny encoder takes a colour's name for a picture of that colour."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import reot_mm
from reot_mm.cli import main
from reot_mm.data.image_loading import LoadImage
from reot_mm.features import embedding, language
from reot_mm.features.encoder import CropEncoder, ImageEncoder, ImageNetwork
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.configs import load_config
from reot_mm.workflows.compare.fingerprints import Fingerprints
from reot_mm.workflows.methods import plan_method
from tests.helpers import edit_json, scene
from tests.workflows.small_models import (
    COLOURS,
    FEW_BOXES,
    SMALL,
    photo,
    photos_of,
    write_images,
    write_objects,
)
from tests.workflows.test_decisions import decide, whole

pytestmark = [pytest.mark.usefixtures("local_weights"), pytest.mark.one_stack]
NAMES = dict(enumerate(["red", "green", "blue", "yellow", "cyan"]))
THREE = ["red", "green", "blue"]


@pytest.fixture
def reader(tiny_encoder, monkeypatch):
    network = ImageNetwork(**language.encoder_setting(str(tiny_encoder))).eval()
    network.init_weights()

    def read_phrases(source, phrases):
        shown = [next((COLOURS[x] for x in NAMES if NAMES[x] in own), (99,) * 3) for own in phrases]
        vectors = network(torch.tensor([*shown, (99,) * 3])[..., None, None].float())
        return torch.nn.functional.normalize(vectors[:-1] - 0.5 * vectors[-1])

    monkeypatch.setattr(embedding, "read_phrases", read_phrases)
    return SMALL | dict(encoder=tiny_encoder)


def write_pool(folder, colours, count, start=500):
    Path(folder).mkdir(exist_ok=True)
    for seed in range(start, start + count):
        colour = colours[seed % len(colours)]
        plain = Image.new("RGB", (48, 48), COLOURS[colour])
        Image.blend(plain, scene(seed, (48, 48)), 0.3).save(f"{folder}/{NAMES[colour]}-{seed}.png")
    return folder


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_from_names_through_a_review_to_a_score_that_says_who_labelled(reader, monkeypatch, capsys):
    write_pool("pool", [0, 1, 2], 45)
    Path("pool/broken.png").write_bytes(b"")
    flags = [f"--{x.replace('_', '-')}={y}" for x, y in reader.items()]
    command = ["label", "pool", "--names", *THREE, "--out", "out", *flags]
    assert main(command) == 0 and main(command) == 1
    printed = capsys.readouterr().out
    assert "45 images are model-labelled" in printed and "broken.png" in printed
    rows, listed = rows_of("out/labels.csv"), rows_of("out/review.csv")
    assert list(rows[0])[:3] == ["path", "label", "score"]
    assert all(Path(x["path"]).name.startswith(x["label"]) for x in rows)
    for name in THREE:
        scores = [float(x["score"]) for x in listed if x["label"] == name]
        assert scores == sorted(scores) and len(scores) == 15
    first, second, third = ([x[key] for key in ("path", "label", "id")] for x in listed[:3])
    file = decide((*first, "other", ""), (*second, "", "x"), (*third, third[1], ""))

    monkeypatch.setattr(ImageEncoder, "read", None)  # all is stored
    assert main([*command, "--decisions", file]) == 0
    assert rows_of("out/earlier/1/labels.csv") == rows and len(rows_of("out/review.csv")) == 42 + 4
    now = {x["path"]: (x["label"], x["labelled_by"]) for x in rows_of("out/labels.csv")}
    assert now[first[0]] == ("other", "reviewer") and second[0] not in now
    text = Path("out/labels.csv").read_text().replace("false,model", "true,model", 1)
    Path("out/labels.csv").write_text(text)
    config = reot_mm.init("out/labels.csv", out="mine.py", epochs=1, **reader)
    assert sum(config.data.counts.values()) == 43 and "1 model-labelled" in config.data.notes[-1]


def test_a_score_against_drafts_says_so(reader):
    reot_mm.label(write_pool("pool", [0, 1, 2], 30), names=THREE, out="out", **reader)
    run = reot_mm.train(reot_mm.init("out/labels.csv", out="mine.py", epochs=1, **SMALL))
    scored = sum(each.scored for each in run.classes)
    said = f"{scored} of the scored labels are model-labelled"
    assert said in " ".join(run.summary[:3]) and said in run.report.read_text()
    config = reot_mm.init("out/labels.csv", base="resnet8_reot_20e_cifar10-lt-folders")
    options = {"train_cfg.max_epochs": 1, "param_scheduler": None}
    table = reot_mm.compare(config, seeds=0, folds=2, jobs=1, cfg_options=options)
    assert "30 of the scored labels are model-labelled" in repr(table)


def test_examples_need_no_names_and_flag_what_is_unlike_them():
    for path in Path(write_pool("known", [0, 1], 30, start=0)).iterdir():
        (folder := Path("examples", str(int("green" in path.name)))).mkdir(
            parents=True, exist_ok=True
        )
        path.rename(folder / path.name)
    drafts = reot_mm.label(write_pool("pool", [0, 1, 2], 30), examples="examples", **SMALL)
    by_colour = {x: [y for y in drafts.rows if x in Path(y.path).name] for x in THREE}
    assert [{y.label for y in by_colour[x]} for x in THREE[:2]] == [{"0"}, {"1"}]
    assert all(x.unknown for x in by_colour["blue"]) and sum(x.unknown for x in drafts.rows) < 16
    for flags, said in [
        ({}, "give --names"),
        (dict(names=["a", "A"]), "count as two"),
        (dict(names=["1", "2"]), "describe nothing"),
        (dict(names=THREE, encoder="none"), "need an encoder"),
    ]:
        with pytest.raises(reot_mm.Refusal, match=said):
            reot_mm.label("pool", **flags)


def test_boxes_without_a_class_are_named(reader):
    source = write_objects("data/found.json", NAMES, photos_of([0, 1, 2], 18))
    names = [
        sorted(NAMES.values())[x["category_id"]]
        for x in json.loads(source.read_bytes())["annotations"]
    ]
    edit_json(
        source, lambda x: [x.pop("categories"), *(y.pop("category_id") for y in x["annotations"])]
    )
    drafts = reot_mm.label(source, names=THREE, out="far/away", **reader)
    assert [x.label for x in drafts.rows] == names
    merged = reot_mm.label(
        source,
        names=THREE,
        decisions=decide(whole("red", "green"), whole("blue", drop="x")),
        **reader,
    )
    assert [x.label for x in merged.rows] == ["green"] * (len(names) - names.count("blue"))
    row = drafts.rows[0]
    file = decide((row.path, row.label, row.id, "blue", ""))
    config = reot_mm.init(drafts.files[0], out="mine.py", decisions=file, **SMALL)
    assert not config.data.faults and config.data.counts["blue"] == names.count("blue") + 1
    edit_json(drafts.files[0], lambda x: x["annotations"][1].update(unknown=True))
    config = reot_mm.init(drafts.files[0], out="other.py", **SMALL)
    assert sum(config.data.counts.values()) == 35
    assert load_config(config).model.train_cfg.rcnn.assigner.ignore_iof_thr == 0.5
    Path("results.json").write_text(json.dumps(drafts.coco["annotations"]))
    assert "36 of the scored labels" in reot_mm.score(drafts.files[0], "results.json").warnings[-1]


def test_a_wrong_order_of_the_classes_is_named_and_can_be_applied(reader):
    for path in Path(write_pool("pool", [0, 1, 2], 24)).iterdir():
        (folder := Path("data", path.name.split("-")[0])).mkdir(parents=True, exist_ok=True)
        path.rename(folder / path.name)
    assert not reot_mm.audit("data", **reader).warnings
    for old, new in [("red", "x"), ("green", "red"), ("blue", "green"), ("x", "blue")]:
        Path("data", old).rename(Path("data", new))
    found = reot_mm.audit("data", **reader)
    assert found.order == dict(blue="red", red="green", green="blue")
    assert "wrong order. The pictures fit this one: 'red', 'blue', 'green'" in found.warnings[0]
    file = decide(*(whole(*pair) for pair in found.order.items()))
    assert not reot_mm.audit("data", decisions=file, **reader).warnings


def test_a_classifiers_pool_holds_no_copy_of_a_scored_image(capsys, monkeypatch):
    write_images("data/train", NAMES, photos_of([0, 1, 2], 15))
    write_images("data/val", NAMES, photos_of([0, 1, 2], 6, start=100))
    write_images("pool", NAMES, photos_of([0, 1, 2], 12, start=200))
    ImageOps.mirror(Image.open("data/val/red/102.png")).save("pool/mirrored.jpg", quality=95)
    Path("pool/broken.png").write_bytes(b"")
    config = reot_mm.init("data", out="mine.py", unlabelled="pool", epochs=1, **SMALL)
    run, printed = reot_mm.train(config), capsys.readouterr().out
    assert (
        "has 12 unlabelled images. Left out as copies of labelled ones, or of each other: 1"
        in printed
    )
    assert "broken.png" in printed and "they are not used" in printed  # nothing was left to gain

    def fingerprint(method):
        return Fingerprints().current(plan_method(load_config(config), method), 0)

    before = [fingerprint(x) for x in ("reot", "reot+no_unlabelled", "reot+unlabelled:folder=pool")]
    photo(7, [3])[0].save("pool/more.png")
    assert before[0] == before[2] != fingerprint("reot") and before[1] == fingerprint(
        "reot+no_unlabelled"
    )
    with pytest.raises(reot_mm.Refusal, match="Only the default classifier"):
        reot_mm.init("data", out="other.py", unlabelled="pool", fine_tune=True, **SMALL)

    model, decoded, pixels = reot_mm.load(run.work_dir), [], LoadImage.pixels
    photo(8, [4, 4])[0].save("pool/cyan.png")
    assert {
        Path(x.path).parent.name for x in model.find_rare("pool", 3, look_for="blue").picks
    } == {"blue"}
    monkeypatch.setattr(
        LoadImage, "pixels", lambda *x, **y: decoded.append(x[3]) or pixels(*x, **y)
    )
    strange = {Path(x.path).name for x in model.find_rare("pool", 2, unknown=True).picks}
    assert "cyan.png" in strange and [Path(x).name for x in decoded] == ["broken.png"]
    with pytest.raises(reot_mm.Refusal, match="no class 'pink'"):
        model.find_rare("pool", 2, look_for="pink")


def test_a_detector_learns_from_searches_and_drafts_a_pool(capsys, monkeypatch):
    names = {x: NAMES[x] for x in range(3)}
    write_objects("data/train.json", names, photos_of([0, 1, 2], 16))
    write_objects("data/val.json", names, photos_of([0, 1, 2], 3, start=100))
    write_objects(
        "pool/hidden.json", NAMES, photos_of([0, 1, 2], 5, start=200) | {300: [4, 4]}
    ).unlink()
    shutil.copy("data/100.png", "pool")
    config = reot_mm.init("data", out="mine.py", unlabelled="pool", epochs=14, **SMALL)
    run = reot_mm.train(config, cfg_options=FEW_BOXES | {"randomness.seed": 0})
    printed = capsys.readouterr().out
    assert "has 6 unlabelled images" in printed and "Of the unlabelled objects" in printed
    assert "namer.directions" in read_checkpoint(str(run.checkpoint))["state_dict"]
    model = reot_mm.load(run.work_dir)
    boxes = {Path(x.path).name: x.box for x in model.find_rare("pool", 9, unknown=True).picks}
    assert any(np.allclose(boxes["300.png"], box, atol=9) for box in photo(300, [4, 4])[1])

    drafts = reot_mm.label("pool", weights=run.work_dir, out="drafts")
    expected = [name for each in model.predict("pool") for name in each.names]
    assert [x.label for x in drafts.rows] == expected != []
    monkeypatch.setattr(CropEncoder, "read", None)
    file = decide(whole("red", "rot"), whole("blue", drop="x"))
    again = reot_mm.label("pool", weights=run.work_dir, decisions=file, out="drafts")
    assert [x.label for x in again.rows] == [
        x.replace("red", "rot") for x in expected if x != "blue"
    ]
    assert reot_mm.inspect("drafts/labels.json").counts.keys() == {"rot", "green"}
