"""Every label file, row, shape and image is used or listed, and nothing is guessed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

from reot_mm import AnnotatedImages, Refusal
from reot_mm.data.formats import survey_data, yolo
from reot_mm.data.scan import check_images
from reot_mm.data.survey import Source
from tests.data import test_formats as sample
from tests.data.test_formats import EXPECTED, objects_in, photos, put
from tests.helpers import scene

BOX = "0 .5 .5 .2 .2\n"


def read(path, **flags):
    return survey_data(Source(path, **flags))


def totals(survey):
    return {name: split.counts.total() for name, split in survey.splits.items()}


def annotations(survey):
    return survey.splits["train"].dataset["ann_file"]["annotations"]


def photo(*paths):
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        scene(0, (200, 100)).save(path)


def yolo_set(root, lines, names="cat\ndog"):
    for number, text in enumerate(lines):
        photo(root / f"images/{number}.jpg")
        put(root / f"labels/{number}.txt", text)
    put(root / "classes.txt", names)
    return root


def cvat_set(root, shapes, subsets=("",)):
    images = ""
    for subset in subsets:
        photo(root / "images" / subset / "frame_0.PNG")
        images += (
            f'<image name="frame_0" subset="{subset}" width="200" height="100">{shapes}</image>'
        )
    put(root / "annotations.xml", f"<annotations>{images}</annotations>")
    return root


def coco_set(root, *objects, name="a.jpg"):
    photo(root / "images/a.jpg")
    common = dict(image_id=1, category_id=1, bbox=[10, 20, 40, 10], iscrowd=0)
    contents = dict(
        images=[dict(id=1, file_name=name, width=200, height=100)],
        categories=[dict(id=1, name="cat")],
        annotations=[common | each for each in objects],
    )
    put(root / "result.json", json.dumps(contents))
    return root


def table(root, labels):
    photo(*(root / f"{number}.jpg" for number in range(len(labels))))
    put(
        root / "all.csv", "file,label\n" + "".join(f'{n}.jpg,"{x}"\n' for n, x in enumerate(labels))
    )
    return root / "all.csv"


WRITERS = [getattr(sample, x) for x in ("ultralytics", "darknet", "voc", "cvat", "labelme")]
WRITERS += [lambda root: coco_set(root, {}), lambda root: table(root, "ab").parent]


@pytest.mark.parametrize("write", WRITERS)
def test_whatever_a_reader_passes_over_is_listed(tmp_path, write):
    before = read(write(tmp_path))
    assert before.unused == []
    photo(strays := tmp_path / "later/more/z.png")
    put(tmp_path / "later/z.txt", BOX)
    put(tmp_path / "later/README.txt", "About\nthese photos,\nsuch as z.png")
    after = read(tmp_path)
    assert after.unused == [str(strays), str(tmp_path / "later/z.txt")]
    assert len(after.faults) == len(before.faults) + 2 and after.counts() == before.counts()


def test_a_reader_that_drops_a_shape_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(
        yolo, "_shape", lambda *a, real=yolo._shape: real(*a) if "1" in a[-1] else None
    )
    (fault,) = read(yolo_set(tmp_path, [BOX, BOX, "1 .5 .5 .2 .2"])).faults
    assert fault.startswith("2 rows or shapes are not used")


def test_yolo_paths_are_read_as_written_before_a_namesake(tmp_path):
    yolo_set(tmp_path / "a", [BOX])
    yolo_set(tmp_path / "b", [BOX, BOX + BOX.replace(".2", ".3") + "0 0.5 0.50 .2 .2"])
    put(file := tmp_path / "a/d.yaml", "train: [images, ../b/images]\nnc: 2")
    found = read(file)
    assert found.counts() == dict(cat=4, dog=0) and "line 3 is left out: it rep" in found.faults[0]
    shutil.rmtree(tmp_path / "b")
    found = read(file)
    assert totals(found) == dict(train=1) and "../b/images" in found.faults[0]
    put(file, "train: images\nnc: 3\nnames: [cat, dog]")
    with pytest.raises(Refusal, match="`nc: 3` and 2 names"):
        read(file)


def test_a_blank_line_among_names_keeps_its_number(tmp_path):
    found = read(yolo_set(tmp_path, ["3 .5 .5 .2 .2"], "oak\n\n\nelm\nash\n\n"))
    assert found.counts() == dict(oak=0, elm=1, ash=0) and "blank line" in found.faults[0]
    with pytest.raises(Refusal, match="class 1, whose line in the list of names is blank"):
        read(yolo_set(tmp_path, ["1 .5 .5 .2 .2"], "oak\n\nelm"))


@pytest.mark.parametrize("points", [".45 .3 .55 .3 0 0", ".45 .3 2 .55 .3 1", ".45 .3 2"])
def test_keypoints_are_refused_until_the_flag_decides(tmp_path, points):
    with pytest.raises(Refusal, match="--yolo-lines keypoints"):
        read(yolo_set(tmp_path, [f"0 .5 .5 .2 .6 {points}"] * 2))
    found = read(tmp_path, yolo_lines="keypoints")
    assert annotations(found)[0]["bbox"] == pytest.approx([80, 20, 40, 60]) and not found.has_masks


def test_a_box_among_polygons_is_its_own_mask(tmp_path):
    triangles = (
        dict(segmentation=[[10, 20, 50, 20, 50, y]], bbox=[10, 20, 40, y - 20]) for y in (30, 40)
    )
    sets = coco_set(tmp_path / "a", *triangles, {}), tmp_path / "b"
    yolo_set(sets[1], ["0 .05 .2 .25 .2 .25 .3", "0 .05 .2 .25 .2 .25 .4", "0 .15 .25 .2 .1"])
    own = AnnotatedImages(True, ann_file=str(sets[0] / "result.json")).get_data_info(0)
    masks = [annotations(read(each))[2]["segmentation"] for each in sets]
    for (mask,) in (*masks, own["instances"][2]["mask"]):
        assert mask == pytest.approx([10, 20, 50, 20, 50, 30, 10, 30])


@pytest.mark.parametrize("write", [sample.voc, sample.labelme])
def test_namesakes_in_subfolders_get_their_own_photos(tmp_path, write):
    write(tmp_path / "one")
    for file in (tmp_path / "one").rglob("*.*"):
        kind = "images" if file.suffix == ".JPG" else "annotations"
        for day in ("day1", "day2"):
            (folder := tmp_path / "all" / kind / day).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder)
    assert objects_in(tmp_path / "all") == sorted(EXPECTED * 2)
    (tmp_path / "all/images/day1/b.1.JPG").unlink()
    found = read(tmp_path / "all")
    assert totals(found) == dict(train=5) and "annotations/day1/b.1" in found.faults[0]


def test_vocs_lists(tmp_path):
    lists = sample.voc(tmp_path) / "ImageSets/Main"
    for name, text in dict(trainval="a\nb.1", val="b.1.JPG", no_train="a  1\nc -1").items():
        put(lists / f"{name}.txt", text)
    found = read(tmp_path)
    assert totals(found) == dict(train=2, val=1) and len(found.unused) == 2  # c's two files
    (lists / "trainval.txt").rename(lists / "default.txt")
    (lists / "val.txt").rename(lists / "Eval.txt")
    assert "--subset 'Eval=val'" in read(tmp_path).faults[0]
    assert totals(read(tmp_path, subset=("eval=test",))) == dict(train=3, test=1)


def test_cvats_groups_masks_and_rotations(tmp_path):
    shapes = (
        '<mask label="a" rle="1, 3, 2" left="5" top="7" width="3" height="2" group_id="4"/>'
        '<polygon label="a" points="20,0;30,0;30,10;20,10" group_id="4"/>'
        '<polygon label="a" points="50,0;60,0;60,10" group_id="0"/>'
        '<box label="a" xtl="10" ytl="40" xbr="50" ybr="50" rotation="90" group_id="0"/>'
        '<polyline label="a" points="1,1;9,9"/>'
    )
    found = read(cvat_set(tmp_path, shapes))
    joined, _, turned = annotations(found)
    expected = np.zeros((100, 200), np.uint8)
    expected[7, 6:8] = expected[8, 5] = expected[:10, 20:30] = 1
    np.testing.assert_array_equal(rle.decode(joined["segmentation"]), expected)
    assert (joined["bbox"], joined["area"], turned["bbox"]) == (
        [5, 0, 25, 10],
        103,
        [25, 25, 10, 40],
    )
    assert found.has_run_lengths and ["polyline" in each for each in found.faults] == [True]


def test_cvats_subsets_are_not_guessed(tmp_path):
    box = '<box label="a" xtl="1" ytl="1" xbr="9" ybr="9"/>'
    found = read(cvat_set(tmp_path, box, ["Train", "default", "Holdout"]))
    assert totals(found) == dict(train=2) and ["--subset" in x for x in found.faults] == [True]
    (image,) = read(tmp_path, subset=("Holdout=val",)).splits["val"].images
    assert Path(image) == tmp_path / "images/Holdout/frame_0.PNG"
    with pytest.raises(Refusal, match="--subset NAME=train"):
        read(cvat_set(tmp_path, box, ["A", "B"]))


def test_cvats_coco_export_is_read_as_it_was_drawn(tmp_path):
    painted = dict(iscrowd=1, segmentation=dict(size=[100, 200], counts=[1020, 10, 18970]))
    own = painted | dict(attributes=dict(occluded=False))
    coco_set(tmp_path, own, painted, dict(attributes=dict(rotation=270)))
    objects = AnnotatedImages(ann_file=str(tmp_path / "result.json")).get_data_info(0)["instances"]
    assert [each["ignore_flag"] for each in objects] == [0, 1, 0]
    assert objects[2]["bbox"] == [25, 5, 35, 45] and totals(read(tmp_path)) == dict(train=2)
    other = painted | dict(
        segmentation=dict(size=[100, 200], counts=[1120, 10, 18870]), bbox=[11, 20, 1, 10]
    )
    assert "crowds" in read(coco_set(tmp_path, painted, other)).faults[0]


@pytest.mark.parametrize("name", ["/data/upload/7/a.jpg", "/data/local-files/?d=set/a.jpg"])
def test_a_servers_paths_lead_to_the_exported_images(tmp_path, name):
    put(coco_set(tmp_path, {}, name=name) / "all.csv", f"image,label\n{name},cat")
    for file in ("result.json", "all.csv"):
        for images in (None, tmp_path / "images"):
            split = read(tmp_path / file, images=images).splits["train"]
            assert list(split.images) == [str(tmp_path / "images/a.jpg")]
            assert "/data/" not in json.dumps(split.dataset).replace(str(tmp_path), "")


def test_labelmes_own_marks_and_circles(tmp_path):
    photo(tmp_path / "a.jpg")
    shapes = [
        dict(label=label, shape_type="circle", points=[[50, 50], [56, 58]])
        for label in ("coin", "__ignore__", "_background_")
    ]
    put(tmp_path / "a.json", json.dumps(dict(shapes=shapes, imagePath="a.jpg")))
    found = read(tmp_path)
    assert found.classes == ["coin"] and found.faults == [] and "2 regions" in found.notes[0]
    assert annotations(found)[0]["area"] == pytest.approx(314, rel=0.01)


@pytest.mark.parametrize("codes", [["1", "2"], ["007", "12"], ["40", "3000000"]])
def test_codes_in_a_table_are_names(tmp_path, codes):
    assert read(table(tmp_path, codes)).classes == codes


@pytest.mark.parametrize(
    "labels", [["a|b", "c"], ["a", "b", "a b"], ["a", "a;b"], ["a, b", "b, a"], ["['a', 'b']", "c"]]
)
def test_several_labels_in_a_cell_are_refused(tmp_path, labels):
    with pytest.raises(Refusal, match=r"Multi-label.*--single-label"):
        read(table(tmp_path, labels))
    assert read(tmp_path, single_label=True).classes == sorted(labels)


def test_what_a_spreadsheet_adds_makes_no_class(tmp_path):
    file = table(tmp_path, ["17", "230.0", "NaN", "#N/A", "#DIV/0!", "about 17"])
    put(file, file.read_text("utf-8-sig") + "Total,264\n")
    found = read(file)
    assert found.classes == ["17", "230", "about 17"]
    assert [x.count("left out") for x in found.faults[:5]] == [1, 1, 1, 1, 0]
    assert "but also 'about 17'" in found.faults[4]


def test_names_with_spaces_and_commas_are_single_labels(tmp_path):
    assert len(read(table(tmp_path, ["oak", "red oak", "tench, Tinca tinca", "a/b"])).classes) == 4


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "file,scab,rust\n0.jpg,1,1\n1.jpg,0,1"),
        ("a.csv", "file,label\n" + "".join(f"{n}.jpg,{x}\n" for n in range(3) for x in "ab")),
        ("a.txt", "0.jpg 1 2\n1.jpg 0 2"),
    ],
)
def test_other_forms_of_several_labels_are_refused(tmp_path, name, text):
    put(tmp_path / name, text)
    with pytest.raises(Refusal, match="Multi-label"):
        read(tmp_path / name)


@pytest.mark.parametrize("top", ["", "train/"])
def test_a_table_beside_folders_must_agree_with_them(tmp_path, top):
    photo(*(tmp_path / f"{top}{2020 + n % 2}/{n}.jpg" for n in range(4)))

    def write(labels):
        rows = (f"{top}{2020 + n % 2}/{n}.jpg,{label}\n" for n, label in enumerate(labels))
        put(tmp_path / "labels.csv", "file,kind\n" + "".join(rows))

    write("abab")
    assert read(tmp_path).faults == []
    write("aabb")
    with pytest.raises(Refusal, match=r"labels.csv.*--format folders"):
        read(tmp_path)
    assert read(tmp_path, format="folders").classes == ["2020", "2021"]
    assert read(tmp_path, label=("kind",)).classes == ["a", "b"]


def test_folders_inside_class_folders_need_the_flag(tmp_path):
    for folder in ("apple/sick", "apple/well", "pear/well"):
        photos(tmp_path / folder)
    with pytest.raises(Refusal, match="--class-level"):
        read(tmp_path)
    assert read(tmp_path, class_level="outer").counts() == dict(apple=6, pear=3)
    assert read(tmp_path, class_level="inner").counts() == dict(sick=3, well=6)
    assert read(tmp_path, class_level="both").classes == ["apple/sick", "apple/well", "pear/well"]


def test_a_turned_webp_photo_in_yolo_is_pointed_out(tmp_path):
    (exif := Image.Exif())[274] = 6
    (yolo_set(tmp_path, [BOX]) / "images/0.jpg").unlink()
    scene(0, (200, 100)).save(tmp_path / "images/0.webp", exif=exif)
    check_images(found := read(tmp_path))
    assert annotations(found)[0]["bbox"] == pytest.approx([40, 80, 20, 40])
    assert ["WebP" in each for each in found.faults] == [True]


def test_a_class_of_objects_is_rare_by_its_photos(tmp_path):
    crowded = "".join(f"1 .{n} .5 .02 .2\n" for n in range(10, 40))
    found = read(yolo_set(tmp_path, [BOX] * 11 + [crowded]))
    assert found.counts() == dict(cat=11, dog=30) and found.rare() == ["dog"]
