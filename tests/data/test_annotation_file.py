"""A COCO file, as exporters write it, gives the clean file's objects or names the field."""

import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.registry import init_default_scope
from PIL import ExifTags, Image

from reot_mm import AnnotatedImages, Refusal
from reot_mm.data.formats import survey_data
from reot_mm.data.survey import Source
from reot_mm.workflows.runners import build_runner
from tests.helpers import edit_json

CLEAN = dict(
    images=[dict(id=key, file_name=f"{key}.jpg", width=40, height=20) for key in (0, 4, 9)],
    categories=[dict(id=3, name="cat"), dict(id=1, name="dog")],
    annotations=[
        dict(id=key, image_id=image, category_id=category, iscrowd=crowd, area=32)
        | dict(bbox=[key, 2, 8, 8], segmentation=[[key, 2, key + 8, 2, key, 10]])
        for key, (image, category, crowd) in enumerate([(0, 3, 0), (4, 3, 0), (4, 1, 0), (9, 1, 1)])
    ],
)
NUMBERS = [("images", each) for each in ("id", "width", "height")] + [("categories", "id")]
NUMBERS += [("annotations", each) for each in CLEAN["annotations"][0]]


def respelt(value, kind):
    return [respelt(each, kind) for each in value] if isinstance(value, list) else kind(value)


def read(folder, contents):
    """What inspect counts and finds, and the objects that training gets."""
    (path := folder / "train.json").write_text(json.dumps(contents))
    survey = survey_data(Source(path))
    classes = dict(classes=["cat", "dog"])
    dataset = AnnotatedImages(True, ann_file=str(path), metainfo=classes, serialize_data=False)
    objects = sorted(
        (info["img_path"], *(each[key] for key in ("bbox", "bbox_label", "ignore_flag", "mask")))
        for info in map(dataset.get_data_info, range(len(dataset)))
        for each in info["instances"]
    )
    return survey.counts(), objects, survey.faults


@given(
    kinds=st.dictionaries(st.sampled_from(NUMBERS), st.sampled_from([str, float])),
    dropped=st.sets(st.sampled_from(["id", "area"])),
    flag=st.sampled_from([int, bool, lambda value: str(bool(value)), lambda value: value or None]),
    random=st.randoms(use_true_random=False),
)
@settings(max_examples=200)
def test_types_order_and_optional_fields_change_nothing(
    tmp_path_factory, kinds, dropped, flag, random
):
    contents, folder = copy.deepcopy(CLEAN), tmp_path_factory.mktemp("coco")
    for annotation in contents["annotations"]:
        annotation.update(iscrowd=flag(annotation["iscrowd"]), attributes=dict(occluded="no"))
    for (section, field), kind in kinds.items():
        for entry in contents[section] if field != "iscrowd" or flag is int else ():
            entry[field] = respelt(entry[field], kind)
    for field in dropped:
        del random.choice(contents["annotations"])[field]
    for entries in contents.values():
        random.shuffle(entries)
    counts, objects, faults = read(folder, contents)
    assert (counts, faults) == (dict(cat=2, dog=1), []) and objects == read(folder, CLEAN)[1]


@pytest.mark.parametrize("value", ["many", None, [], ["x"], {"a": 1}, float("nan"), -7.5])
@pytest.mark.parametrize(("section", "field"), NUMBERS)
def test_any_other_value_is_harmless_or_named(tmp_path, section, field, value):
    contents = copy.deepcopy(CLEAN)
    contents[section][1][field] = value
    try:
        counts, _, faults = read(tmp_path, contents)
    except Refusal as error:
        counts, faults = None, [str(error)]
    said = " ".join(faults).replace(str(tmp_path), "").replace("mask", "segmentation")
    assert field in said or (counts, faults) == (dict(cat=2, dog=1), [])


@pytest.mark.parametrize("labelled", ["as stored", "as shown"])
def test_boxes_fit_a_photo_with_an_exif_orientation(tmp_path, labelled):
    init_default_scope("mmdet")
    pixels, exif = np.zeros((20, 40), np.uint8), Image.Exif()
    pixels[2:10, :8], exif[ExifTags.Base.Orientation] = 255, 6
    if labelled == "as shown":
        pixels = np.rot90(pixels)
    Image.fromarray(pixels).save(tmp_path / "0.jpg", exif=exif)
    (tmp_path / "train.json").write_text(json.dumps(CLEAN))
    pipeline = [dict(type="LoadImageFromFile")]
    sample = AnnotatedImages(data_root=str(tmp_path), ann_file="train.json", pipeline=pipeline)[0]
    left, top, right, bottom = sample["instances"][0]["bbox"]
    assert sample["img"][top:bottom, left:right].min() > 200


@pytest.mark.parametrize("kind", ["CocoDataset", "AnnotatedImages"])
@pytest.mark.parametrize("name", ["3_Colour0", "3 colour0", "3_colour0 "])
def test_a_class_that_the_config_spells_otherwise_is_named(detector, scenes, kind, name):
    classes = [each["name"] for each in scenes[1]]
    classes[3] = name
    detector.train_dataloader.dataset.update(type=kind, metainfo=dict(classes=classes))
    with pytest.raises(ValueError, match=f"{name!r} is not in .* has '3_colour0'"):
        build_runner(detector).train()


def test_the_stock_dataset_is_not_left_to_misread_text(detector, coco):
    edit_json(coco / "train.json", lambda c: c["annotations"][1].update(iscrowd="0"))
    detector.train_dataloader.dataset.data_root = str(coco)
    with pytest.raises(ValueError, match="has `iscrowd` as text"):
        build_runner(detector).train()
