"""Classes that are known by their names: with a tiny encoder, and once with the real one."""

import csv
import json
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import reot_mm
from reot_mm.cli import main
from reot_mm.features import language
from reot_mm.features.encoder import CropEncoder, ImageEncoder
from reot_mm.features.fast import in_float32
from reot_mm.features.names import SIGLIP2, Names
from reot_mm.features.recogniser import class_phrases
from reot_mm.runtime.configs import load_config
from tests.helpers import python_without, run, scene, shipped_prediction, write_class_folders

pytestmark = pytest.mark.usefixtures("local_weights")
SMALL = dict(backbone="resnet10t", image_size=64)


def test_a_class_is_read_as_its_phrases_or_synonyms_or_name(tmp_path):
    categories = [dict(id=1, name="bow_(weapon)", synonyms=["bow_(weapon)", "longbow"])]
    Path("lvis.json").write_text(json.dumps(dict(categories=categories, images=[], annotations=[])))
    names = Names("a Toy", {"SKU-114": "red can"}, "lvis.json")
    assert class_phrases(["SKU-114", "bow_(weapon)", "TeddyBear", "猫"], names) == [
        ["a photo of red can a toy"],
        ["a photo of bow weapon a toy", "a photo of longbow a toy"],
        ["a photo of teddy bear a toy"],
        ["a photo of 猫 a toy"],
    ]
    with pytest.raises(reot_mm.Refusal, match="'SKU-114', which is no class"):
        class_phrases(["SKU114"], names)


@pytest.mark.one_stack
@pytest.mark.parametrize("kind", ["objects", "images"])
def test_an_audit_and_a_training_read_each_picture_once(
    kind, coco, squares, tiny_encoder, monkeypatch
):
    data, encoder = (coco, CropEncoder) if kind == "objects" else (squares, ImageEncoder)
    flags, read, own = dict(backbone="resnet10t", encoder=tiny_encoder), [], encoder.read
    monkeypatch.setattr(encoder, "read", lambda *x: read.append(len(x[2])) or own(*x))
    assert 2 * reot_mm.audit(data, **flags).samples == sum(read)
    read.clear()
    reot_mm.train(reot_mm.init(data, out="mine.py", epochs=1, **flags), validate=kind == "images")
    assert read == [1, 1] * (kind == "images")  # the trial that validation can run


@pytest.mark.parametrize("kind", [pytest.param("objects", marks=pytest.mark.one_stack), "images"])
def test_a_class_is_added_by_name_and_the_model_needs_no_text_network(
    kind, coco, squares, tiny_encoder, monkeypatch
):
    data, folder = coco if kind == "objects" else squares, shutil.copytree(tiny_encoder, "enc")
    flags = SMALL | dict(encoder=folder, about="a {{ thing }}", epochs=1)
    old = reot_mm.train(reot_mm.init(data, out="old.py", **flags), validate=False)
    config = reot_mm.init(data, out="new.py", weights=old.checkpoint, add_class="x's", **flags)
    assert 'Known by name alone: "x\'s".' in config.notes and "never" not in str(config.notes)
    if kind == "objects":
        new = reot_mm.fit_namer(config, config.finder, out="named")
        assert main(["test", str(new.config), str(new.checkpoint)]) == 0
    else:
        new = reot_mm.train(config)
    shutil.rmtree(folder)
    photo = str(next(data.rglob("1.png")))
    options = dict(threshold=0, all_classes=True) if kind == "objects" else {}
    code = (
        f"import os; os.chdir({str(Path.cwd())!r}); import reot_mm\n"
        f"model = reot_mm.load({str(new.work_dir)!r}); model.export('out', onnx=True)\n"
        f"(found,) = model.predict({photo!r}, **{options})\n"
        "print(model.classes[-1], found.unknown is not None)"
    )
    assert "x's True" in python_without(["open_clip", "tokenizers", "transformers"], code)
    prototypes = next(
        x for x in reot_mm.load("out")._predictor.model.modules() if hasattr(x, "bars")
    )
    assert prototypes.predicted[-1] and prototypes.texts[-1].any()
    assert not prototypes.directions[-1].any()


@pytest.mark.one_stack
def test_unknown_reaches_every_output_of_a_classifier(squares):
    run = reot_mm.train(reot_mm.init(squares, out="mine.py", **SMALL))
    model = reot_mm.load(run.work_dir)
    assert np.mean([each.unknown for each in model.predict(squares / "test")]) < 0.1
    Path("new").mkdir()
    shutil.copy(squares / "train/a/0.png", "new/known.png")
    Image.fromarray(np.indices((8, 8)).sum(0) % 2 == 0).save("new/other.png")
    model.predict_to_file("new", "found.csv")
    with open("found.csv") as file:
        assert [row["unknown"] for row in csv.DictReader(file)] == ["false", "true"]
    model.export("out", onnx=True)
    for name, unknown in (("new/known.png", False), ("new/other.png", True)):
        assert shipped_prediction("out", name)[0]["unknown"] is unknown


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (dict(about="x", encoder="none"), "need an encoder"),
        (dict(add_class="x", fine_tune=True), "default classifier"),
        (dict(add_class="A"), "is 'a'"),
        (dict(add_class="114"), "describes the class"),
        (dict(encoder="absent"), "open_clip_config.json is missing"),
        (dict(freeze=True, fine_tune=True), "Give one"),
    ],
)
def test_flags_that_cannot_work_are_refused(squares, flags, said):
    with pytest.raises(reot_mm.Refusal, match=said):
        reot_mm.init(squares, **flags)


@pytest.mark.parametrize(
    ("mode", "many", "flags", "chosen"),
    [
        ("L", 9, {}, None),
        ("RGB", 9, {}, SIGLIP2),
        ("L", 99, {}, SIGLIP2),
        ("L", 9, dict(about="x"), SIGLIP2),
    ],
)
def test_many_grey_images_get_no_encoder_unless_asked(monkeypatch, mode, many, flags, chosen):
    monkeypatch.setattr("reot_mm.tasks.cost.MANY_PICTURES", many)
    write_class_folders(Path("data"), dict(a=6, b=6))
    for path in Path("data").rglob("*.png"):
        Image.open(path).convert(mode).save(path)
    config = reot_mm.init("data", **flags)
    backbone, notes = load_config(config).model.backbone, " ".join(config.notes)
    assert backbone.type == "ImageEncoder" and backbone.encoder == chosen
    assert "first run will take" in notes and ("not read" in notes) == (chosen is None)


def test_a_downloads_size_is_said_before_it_starts(monkeypatch, tmp_path):
    said = []
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: said.append("get") or "")
    monkeypatch.setattr(language, "tell", said.append)
    language.model_file(SIGLIP2, language.WEIGHTS)
    assert "1,501 MB" in said[0] and said[1] == "get"


PHRASES = ["a photo of a red apple", "電池"]
ORACLE = f"""
import huggingface_hub, open_clip, os, torch
model = open_clip.create_model("hf-hub:{SIGLIP2}").eval()
for name in ("tokenizer.json", "tokenizer_config.json"):
    folder = os.path.dirname(huggingface_hub.hf_hub_download("{SIGLIP2}", name))
tokens = open_clip.tokenizer.HFTokenizer(folder, 64, "canonicalize")({PHRASES!r})
pictures = torch.load("pictures.pth") / 127.5 - 1
with torch.no_grad():
    torch.save([model.encode_image(pictures, True), model.encode_text(tokens, True)], "oracle.pth")
"""


def test_the_real_encoder_gives_the_vectors_of_open_clip_with_transformers():
    if not (beside := Path(sys.prefix, "beside")).is_dir():
        pytest.skip("needs transformers, as `make env STACK=onedl` installs it")
    (encoder := ImageEncoder([], 224, SIGLIP2)).load_pretrained()
    torch.save(pictures := encoder.cut(None, np.array(scene(0)), [()]), "pictures.pth")
    run(sys.executable, "-c", ORACLE, PYTHONPATH=str(beside))
    with in_float32():
        own = [encoder(pictures)[0], language.read_phrases(SIGLIP2, PHRASES)]
    torch.testing.assert_close(own, torch.load("oracle.pth"), atol=1e-4, rtol=0)
    assert torch.cosine_similarity(encoder(pictures)[0], own[0]) > 0.999  # bfloat16, where it is


@pytest.mark.one_stack
def test_the_real_encoder_knows_real_photos_by_name(real_data):
    """Each class of CIFAR-10 has one training image, and two have none."""
    names, new = ["airplane", "automobile", "bird", "cat", "horse", "ship"], ["frog", "truck"]
    with tarfile.open(real_data / "cifar10_lt100_test.tar.xz") as file:
        images = {Path(x.name): file.extractfile(x).read() for x in file if x.isfile()}
    for name in names + new:
        own = sorted(path for path in images if path.parent.name == name)
        for number, path in enumerate(own[(name in new) : 4]):
            folder = Path("data", "val" if number or name in new else "train", name)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / path.name).write_bytes(images[path])
    config = reot_mm.init("data", backbone="resnet10t", add_class=new)
    named = reot_mm.train(config).metrics
    unnamed = {"model.head.names": dict(evidence="examples", added=[])}
    plain = reot_mm.train(config, work_dir="plain", cfg_options=unnamed).metrics

    def recall(metrics, classes):
        return np.mean([metrics[f"accuracy/recall/{name}"] for name in classes])

    assert recall(named, names) > recall(plain, names) + 10
    assert recall(named, new) > 60 and recall(plain, new) == 0


def test_a_class_without_photos_is_looked_for(squares, tiny_encoder):
    config = reot_mm.init(squares, encoder=tiny_encoder, add_class="new", epochs=1, **SMALL)
    model = reot_mm.load(reot_mm.train(config, validate=False).work_dir)
    assert {pick.label for pick in model.find_rare(squares / "test", 2, copies="keep").picks} == {
        "c",
        "new",
    }


def test_the_lvis_namer_takes_its_synonyms_from_the_data_that_it_is_given(scenes, coco):
    base = "mask-rcnn_r50_fpn_ce-namer_sample1e-3_ms-1x_lvis-v1"
    for data, file in ((scenes[0], str(scenes[0] / "val.json")), (coco, None)):
        config = reot_mm.init(data, base=base, force=True, out="mine.py")
        assert load_config(config).model.namer.names.synonyms == file
