import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from mmengine.registry import DATASETS, init_default_scope
from PIL import Image

from reot_mm.cli import main
from reot_mm.data.formats import survey_data
from reot_mm.data.survey import Source
from tests.helpers import drafted, edit_json

NAMES = ["no", "猫 & <b>"]  # YAML would take the first for False
# Each photo is 200 by 100 pixels. An object is its class, left, top, right and bottom.
OBJECTS = {
    "a": [(0, 10, 20, 50, 60), (1, 100, 10, 180, 90)],
    "b.1": [(1, 0, 0, 20, 30)],
    "c": [],
}
EXPECTED = sorted((stem, NAMES[k], *box) for stem, listed in OBJECTS.items() for k, *box in listed)


def put(path, text):
    """As Windows saves it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))


def photos(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for stem in OBJECTS:
        pixels = np.random.randint(256, size=(100, 200, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{stem}.JPG")


def corners(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def yolo_labels(folder, polygons=False):
    for stem, listed in OBJECTS.items():
        lines = []
        for k, x0, y0, x1, y1 in listed:
            points = (
                corners(x0, y0, x1, y1)
                if polygons
                else [((x0 + x1) / 2, (y0 + y1) / 2), (x1 - x0, y1 - y0)]
            )
            lines.append(" ".join([str(k), *(f"{x / 200} {y / 100}" for x, y in points)]))
        if lines:
            put(folder / f"{stem}.txt", "\n".join(lines) + "\n\n")


def ultralytics(root, polygons=False):
    photos(root / "images/train")
    yolo_labels(root / "labels/train", polygons)
    names = f"names:\n  1: {NAMES[1]}\n  0: no\n"
    put(
        root / "d.yaml",
        f"path: C:\\Users\\x\\set\ntrain: images/train\nval: images/val\ntest:\n{names}",
    )
    return root


def roboflow(root):
    photos(root / "train/images")
    yolo_labels(root / "train/labels", polygons=True)
    put(root / "data.yaml", f"train: ../train/images\nval: ../valid/images\nnames: {NAMES}\n")
    return root / "data.yaml"


def darknet(root):
    photos(root / "obj")
    yolo_labels(root / "obj")
    put(root / "obj.names", "\n".join(NAMES))
    put(root / "train.txt", "".join(f"/home/x/darknet/data/obj/{stem}.JPG\n" for stem in OBJECTS))
    put(root / "obj.data", "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n")
    return root


def bare_yolo(root):
    photos(root / "images")
    yolo_labels(root / "labels")
    put(root / "classes.txt", "\n".join(NAMES))
    return root


def escaped(k):
    return NAMES[k].replace("&", "&amp;").replace("<", "&lt;")


def voc(root):
    photos(root / "JPEGImages")
    for stem, listed in OBJECTS.items():
        box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        objects = "".join(
            f"<object><name>{escaped(k)}</name><difficult>{k}</difficult>"
            f"<bndbox>{box.format(*sides)}</bndbox></object>"
            for k, *sides in listed
        )
        stale = "<filename>a.JPG</filename><size><width>0</width><height>0</height></size>"
        put(root / f"Annotations/{stem}.xml", f"<annotation>{stale}{objects}</annotation>")
    return root


def cvat(root):
    photos(root / "images")
    images = "".join(
        f'<image name="{stem}.JPG" width="200" height="100"><tag label="day"/>'
        + "".join(
            '<polygon label="{}" points="{},{};{},{};{},{};{},{}"/>'.format(
                escaped(k), *np.ravel(corners(*box))
            )
            for k, *box in listed
        )
        + "</image>"
        for stem, listed in OBJECTS.items()
    )
    put(root / "annotations.xml", f"<annotations>{images}</annotations>")
    return root


def labelme(root):
    photos(root)
    for stem, listed in OBJECTS.items():
        shapes = [  # drawn from the bottom right
            dict(label=NAMES[k], shape_type="rectangle", points=[box[2:], box[:2]])
            for k, *box in listed
        ]
        put(root / f"{stem}.json", json.dumps(dict(shapes=shapes, imagePath=f"..\\x\\{stem}.JPG")))
    return root


def objects_in(path):
    split = survey_data(Source(path)).splits["train"]
    listed = split.dataset["ann_file"]
    contents = listed if isinstance(listed, dict) else json.loads(Path(listed).read_bytes())
    assert all(Path(image).is_file() for image in split.images)
    stems = {each["id"]: Path(each["file_name"]).stem for each in contents["images"]}
    names = {each["id"]: each["name"] for each in contents["categories"]}
    found = [
        (stems[a["image_id"]], names[a["category_id"]], *a["bbox"]) for a in contents["annotations"]
    ]
    return sorted(
        (*o[:2], *(round(v) for v in (o[2], o[3], o[2] + o[4], o[3] + o[5]))) for o in found
    )


@pytest.mark.parametrize("write", [ultralytics, roboflow, darknet, bare_yolo, voc, cvat, labelme])
def test_every_format_gives_the_same_boxes(tmp_path, write):
    found = survey_data(Source(path := write(tmp_path / "my dätä")))
    assert objects_in(path) == EXPECTED and found.counts() == dict(zip(NAMES, [1, 2], strict=True))
    assert list(found.splits) == ["train"] and len(found.splits["train"].images) == 3
    assert found.has_masks == (write in (roboflow, cvat))


@pytest.mark.parametrize("write", [ultralytics, darknet, bare_yolo, voc, cvat, labelme])
def test_a_label_files_suffix_may_be_in_capitals(tmp_path, write):
    write(tmp_path)
    for file in [each for each in tmp_path.rglob("*.*") if each.name != "train.txt"]:
        if write is not darknet or file.suffix == ".txt":  # its other files are named in obj.data
            file.rename(file.with_suffix(file.suffix.upper()))
    assert objects_in(tmp_path) == EXPECTED


@pytest.mark.parametrize("name", ["train.JSON", "result.JSON", "annotations/train.Json"])
def test_a_coco_file_in_capitals_is_found_by_its_folder(tmp_path, name):
    split = survey_data(Source(bare_yolo(tmp_path / "yolo"))).splits["train"]
    photos(tmp_path / "coco/images")
    put(tmp_path / "coco" / name, json.dumps(split.dataset["ann_file"]))
    assert objects_in(tmp_path / "coco") == EXPECTED


def test_a_rectangles_corners_may_be_text(tmp_path):
    corners_as_text = [["20", "5"], ["100", "30"]]  # as text, "100" is less than "20"
    edit_json(
        labelme(tmp_path) / "b.1.json", lambda c: c["shapes"][0].update(points=corners_as_text)
    )
    assert ("b.1", NAMES[1], 20, 5, 100, 30) in objects_in(tmp_path)


def test_six_real_exports_agree(real_data, tmp_path):
    with tarfile.open(real_data / "formats.tar.xz") as archive:
        archive.extractall(tmp_path)
    names = ("coco.json", "coco_from_cvat.json", "voc", "cvat.xml", "labelme", "darknet")
    first, *others = (objects_in(tmp_path / "formats/voc100" / name) for name in names)
    assert len(first) == 273
    for other in others:
        assert [each[:2] for each in other] == [each[:2] for each in first]
        assert np.abs(np.subtract([x[2:] for x in other], [x[2:] for x in first])).max() <= 1


def test_yolos_faults_are_named_and_cost_only_themselves(tmp_path):
    root = ultralytics(tmp_path)
    bad = ["7 .5 .5 .1 .1", "0 50 50 10 10", "0 .5 .5 .1 .1 .9", "cat .5 .5 .1 .1", "0 .5 .5 0 .1"]
    put(root / "labels/train/b.1.txt", "\n".join([*bad, "1 0.05 0.15 0.1 0.3"]))
    put(root / "labels/train/gone.txt", "0 .5 .5 .1 .1")
    faults = "\n".join(survey_data(Source(root)).faults)
    assert objects_in(root) == EXPECTED and all(f"line {n} " in faults for n in range(1, 6))
    for part in ("val split's images/val is not", "gone.txt is left out", "1 photos have no label"):
        assert part in faults


def test_a_missing_or_misspelt_class_name_is_reported(tmp_path):
    edit_json(labelme(tmp_path) / "a.json", lambda c: c["shapes"][1].update(label=None))
    edit_json(tmp_path / "b.1.json", lambda c: c["shapes"][0].update(label="No"))
    found = survey_data(Source(tmp_path))
    assert found.counts() == dict(No=1, no=1)
    assert "count as two" in found.faults[0] and "no class name" in found.faults[1]


def test_a_sideways_photo_is_measured_as_it_is_shown(tmp_path):
    (exif := Image.Exif())[274] = 6
    Image.new("RGB", (100, 200)).save(bare_yolo(tmp_path) / "images/a.JPG", exif=exif)
    assert objects_in(tmp_path) == EXPECTED


def test_splits_of_each_layout(tmp_path):
    roboflow(tmp_path / "yolo")
    shutil.copytree(tmp_path / "yolo/train", tmp_path / "yolo/valid")
    put(voc(tmp_path / "voc") / "ImageSets/Main/train.txt", "a\nc\n")
    put(tmp_path / "voc/ImageSets/Main/val.txt", "b.1\n")
    for split in ("train", "valid"):
        labelme(tmp_path / "labelme" / split)
    file = cvat(tmp_path / "cvat") / "annotations.xml"
    text = file.read_text("utf-8-sig").replace("<image ", '<image subset="Train" ')
    put(file, text.replace('"Train" name="b', '"Validation" name="b'))
    for name, objects in dict(yolo=[3, 3], voc=[2, 1], labelme=[3, 3], cvat=[2, 1]).items():
        splits = survey_data(Source(tmp_path / name)).splits
        assert [splits[each].counts.total() for each in ("train", "val")] == objects


def objects_by_split(path, **flags):
    splits = survey_data(Source(path, **flags)).splits
    return {name: split.counts.total() for name, split in splits.items()}


@pytest.mark.parametrize("names", [("Train", "Validation"), ("default", "Valid"), ("train", "val")])
def test_splits_as_cvat_names_them(tmp_path, names):
    stems = dict(zip(names, (["a", "c"], ["b.1"]), strict=True))
    voc(tmp_path / "voc")
    settings = "".join(f"{name} = data/{name}.txt\n" for name in names)
    put(darknet(tmp_path / "yolo") / "obj.data", f"{settings}names = data/obj.names\n")
    text = (cvat(tmp_path / "cvat") / "annotations.xml").read_text("utf-8-sig")
    for name, listed in stems.items():
        put(tmp_path / f"voc/ImageSets/Main/{name}.txt", "\n".join(listed))
        put(tmp_path / f"yolo/{name}.txt", "\n".join(f"data/obj/{x}.JPG" for x in listed))
        for stem in listed:
            text = text.replace(f'name="{stem}.JPG"', f'subset="{name}" name="{stem}.JPG"')
    put(tmp_path / "cvat/annotations.xml", text)
    for kind in ("voc", "yolo", "cvat"):
        assert objects_by_split(tmp_path / kind) == dict(train=2, val=1)


def test_vocs_test_list_stays_out_of_training_beside_another_validation_set(tmp_path):
    put(voc(tmp_path / "own") / "ImageSets/Main/trainval.txt", "a\nc\n")
    put(tmp_path / "own/ImageSets/Main/test.txt", "b.1\n")
    found = objects_by_split(tmp_path / "own", val=voc(tmp_path / "other"))
    assert found == dict(train=2, val=3, test=1)


def test_a_yolo_split_is_read_by_its_own_class_names(tmp_path):
    for split, names in dict(train=NAMES, val=NAMES[::-1]).items():
        photos(tmp_path / "set" / split)
        yolo_labels(tmp_path / "set" / split)
        put(tmp_path / "set" / split / "classes.txt", "\n".join(names))
    put(roboflow(tmp_path / "other"), f"train: train/images\nnames: {NAMES[::-1]}\n")
    for val in (None, tmp_path / "other", tmp_path / "other/train/images"):
        survey = survey_data(Source(tmp_path / "set", val))
        assert survey.counts("train") == {NAMES[0]: 1, NAMES[1]: 2}
        assert survey.counts("val") == {NAMES[0]: 2, NAMES[1]: 1}


@pytest.mark.parametrize("write", [bare_yolo, voc, cvat, labelme])
def test_the_parts_of_a_detection_set_are_not_classes(tmp_path, write):
    for day in ("day1", "day2"):
        write(tmp_path / day)
    with pytest.raises(ValueError, match="each hold labelled objects"):
        survey_data(Source(tmp_path))


def test_tiny_imagenets_layout_is_still_class_folders(tmp_path):
    for name in ("n01", "n02"):
        photos(tmp_path / name / "images")
        put(tmp_path / name / f"{name}_boxes.txt", "a.JPG\t0\t10\t63\t58\n")
    assert survey_data(Source(tmp_path)).counts() == dict(n01=3, n02=3)


@pytest.mark.parametrize(("write", "file"), [(voc, "Annotations/b.1.xml"), (labelme, "b.1.json")])
def test_label_files_in_subfolders_are_read(tmp_path, write, file):
    file = write(tmp_path) / file
    (file.parent / "more").mkdir()
    file.rename(file.parent / "more" / file.name)
    assert objects_in(tmp_path) == EXPECTED and survey_data(Source(tmp_path)).faults == []
    shutil.copy(file.parent / "more" / file.name, file)  # now the other one is an older copy
    (fault,) = survey_data(Source(tmp_path)).faults
    assert objects_in(tmp_path) == EXPECTED and f"more/{file.name} is left out" in fault


def test_an_unlabelled_test_csv_gives_no_classes(tmp_path):
    photos(tmp_path)
    put(tmp_path / "train.csv", "image,kind\na.JPG,x\nb.1.JPG,y\n")
    put(tmp_path / "test.csv", "id,image\n0,c.JPG\n")
    survey = survey_data(Source(tmp_path / "train.csv"))
    assert list(survey.splits) == ["train"] and "has no column 'kind'" in survey.faults[0]
    put(tmp_path / "test.csv", "id,image,Kind\n0,c.JPG,y\n")
    assert survey_data(Source(tmp_path / "train.csv")).counts("test") == dict(x=0, y=1)


def test_a_copy_of_a_training_image_in_another_split_is_reported(tmp_path, capsys):
    for folder in ("train/x", "train/y", "val/x"):
        photos(tmp_path / "data" / folder)
    shutil.copy(tmp_path / "data/train/y/a.JPG", tmp_path / "data/val/x/copy.JPG")
    assert main(["inspect", str(tmp_path / "data"), "--json"]) == 0
    (fault,) = json.loads(capsys.readouterr().out)["faults"]
    assert fault.startswith("1 val images are training images too") and "copy.JPG" in fault


def test_data_of_no_known_kind_is_refused(tmp_path, capsys):
    photos(tmp_path / "images")
    put(tmp_path / "labels/a.csv", "x,y\n1,2\n")
    assert main(["inspect", str(tmp_path)]) == 1
    said = capsys.readouterr().err
    assert "3 .jpg files, 1 .csv files, the folders 'images', 'labels'" in said and "YOLO" in said


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("label,path\nno,a.JPG\nyes,b.1.JPG\nyes,c.JPG\n", {}),
        ("a.JPG,no\nb.1.JPG,yes\nc.JPG,yes", {}),
        ('Survey;;\n\nNote;File;Class\n"x; y";a.JPG;no\n;b.1.JPG; yes\n3;c.JPG;yes\n;;\n', {}),
        (",file,kind\n0,a.JPG,no\n1,b.1.JPG,yes\n2,c.JPG,yes\n", {}),
        ("kind,file,depth\nno,a.JPG,0\nyes,b.1.JPG,1\nyes,c.JPG,1\n", dict(label=("Kind",))),
        ("s,l,class\n1.png,a.JPG,no\n2.png,b.1.JPG,yes\n3.png,c.JPG,yes", dict(image_column="l")),
    ],
)
def test_a_csv_of_images_as_people_save_it(tmp_path, text, flags):
    photos(tmp_path / "images")
    put(tmp_path / "labels.csv", text)
    found = survey_data(Source(tmp_path, **flags))
    labels = {
        Path(k).relative_to(tmp_path).as_posix(): v for k, v in found.splits["train"].labels.items()
    }
    assert labels == {"images/a.JPG": "no", "images/b.1.JPG": "yes", "images/c.JPG": "yes"}
    assert found.faults == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind,file,depth\nno,a.JPG,0\n", "with --label: it has kind, file, depth"),
        ("small,large,label\n1.png,a.JPG,no\n", "with --image-column"),
        ("file,depth\na.JPG,1.5\n", "with --label"),
        ("filename,class,xmin,ymin\na.JPG,no,1,2\n", "has boxes"),
        ("file,label\na.JPG,Cat\nc.JPG,cat\n", "Spell them alike"),
    ],
)
def test_an_ambiguous_csv_is_refused(tmp_path, text, message):
    put(tmp_path / "labels.csv", text)
    with pytest.raises(ValueError, match=message):
        survey_data(Source(tmp_path / "labels.csv"))


def test_a_csv_with_splits_and_faulty_rows(tmp_path):
    rows = ["a.jpg,x,train", "b.jpg,x,Valid", "c.jpg,,train", "d.jpg,x,train", "d.jpg,y,train"]
    put(tmp_path / "all.csv", "\n".join(["file,kind,split", *rows, "e.jpg,y,?"]))
    found = survey_data(Source(tmp_path / "all.csv"))
    assert [dict(each.counts) for each in found.splits.values()] == [dict(x=1), dict(x=1)]
    assert len(found.faults) == 3


@pytest.mark.usefixtures("local_weights")
def test_one_coco_file_is_split_with_twins_on_one_side(coco):
    (coco / "val.json").unlink()
    (coco / "train.json").rename(coco / "result.json")
    for twin in range(2, 7):
        shutil.copy(coco / "train/1.png", coco / f"train/{twin}.png")
    before = {path: path.stat().st_mtime_ns for path in coco.rglob("*")}
    cfg = drafted(coco, "--backbone", "resnet10t")
    assert before == {path: path.stat().st_mtime_ns for path in coco.rglob("*")}
    init_default_scope("mmdet")
    sides = [DATASETS.build(each.dataset) for each in (cfg.train_dataloader, cfg.val_dataloader)]
    train, val = ([x.get_data_info(i) for i in range(len(x))] for x in sides)
    pixels = [{Path(each["img_path"]).read_bytes() for each in side} for side in (train, val)]
    assert len(train) + len(val) == 16 and val and pixels[0].isdisjoint(pixels[1])
    classes = [
        {o["bbox_label"] for each in side for o in each["instances"]} for side in (train, val)
    ]
    assert (
        classes[1] and classes[1] <= classes[0] and sides[0][1]["data_samples"].gt_instances.masks
    )
