import itertools
import json
import shutil
from collections import Counter

import pytest
from PIL import Image

from reot_mm.cli import main
from tests.helpers import edit_json
from tests.tasks.molecule.molecules import ROWS, csv_text

pytestmark = pytest.mark.one_stack


@pytest.fixture
def inspect(capsys):
    def run(*arguments):
        capsys.readouterr()
        assert main(["inspect", "--json", *map(str, arguments)]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_a_coco_file_with_faults(coco, inspect):
    def spoil(contents):
        first, second, third, fourth = contents["annotations"][1:5]
        first["category_id"], second["bbox"], third["bbox"][2] = 3, [1, 2], 0
        del fourth["segmentation"]
        contents["annotations"][5]["area"] = None
        contents["categories"].insert(0, contents["categories"][0] | dict(id=0))  # as Roboflow does

    contents = edit_json(coco / "train.json", spoil)
    (coco / "train/2.png").unlink()
    Image.new("RGB", (97, 96)).save(coco / "train/4.png")
    (coco / "val/3.png").write_bytes((coco / "val/3.png").read_bytes()[:500])
    found = inspect(coco / "train.json")
    counts = Counter(each["category_id"] for each in contents["annotations"][4:])
    assert found["counts"] == {each["name"]: counts[each["id"]] for each in contents["categories"]}
    assert found["missing"]["train"] == [name for name, n in found["counts"].items() if n == 0]
    expected = ["[1] has category_id 3", "[2] needs a bbox", "[3] has no area"]
    expected += ["2.png is missing", "4.png has width and height (97, 96)", "3.png is corrupt"]
    for fault, part in zip(found["faults"], expected, strict=True):
        assert part in fault
    assert any("their box is their mask" in each and "[4]" in each for each in found["notes"])


def test_class_folders_with_strays(squares, tmp_path, inspect, capsys, monkeypatch):
    root = shutil.copytree(squares, tmp_path / "data")
    for split, accent in dict(train="\u00e9", test="e\u0301").items():
        (root / split / "b").rename(root / split / f"[red] $\\x$ {accent}")
    for stray in ("train/a/.DS_Store", "train/a/Thumbs.db", "train/notes.txt", "train/c/1.heic"):
        (root / stray).touch()
    shutil.rmtree(root / "test/c")
    found = inspect(root)
    assert found["counts"] == {"[red] $\\x$ é": 24, "a": 110, "c": 6}
    assert (found["rare"], found["missing"]["test"]) == (["c"], ["c"])
    assert found["imbalance"] == 110 / 6 and ["1.heic" in each for each in found["faults"]] == [
        True
    ]
    monkeypatch.chdir(tmp_path)
    assert main(["inspect", "data"]) == 0
    assert "[red] $\\x$ é" in capsys.readouterr().out and (tmp_path / "data-classes.png").exists()


@pytest.mark.parametrize(
    "text",
    [
        "a/0.png 0\na/1.png 0\nc/0.png 2\n",
        "\ufeffMy list 2024\r\n\r\nPath;Label\r\na\\0.png;0\r\na/1.png;0;;\r\n;;\r\nc/0.png;2",
        '"a/0.png",0\n"a/1.png","0"\nc/0.png\t2.0',
    ],
)
def test_image_lists_as_people_save_them(squares, tmp_path, inspect, text):
    (tmp_path / "list.txt").write_bytes(text.encode())
    found = inspect(tmp_path / "list.txt", "--images", squares / "train")
    assert (found["counts"], found["faults"]) == ({"0": 2, "1": 0, "2": 1}, [])


def test_faulty_lines_of_a_list_are_reported(squares, tmp_path, inspect):
    (tmp_path / "list.txt").write_text("a/0.png 0\na/1.png cat\na/2.png 9999999999\na/3.png 1 0")
    found = inspect(tmp_path / "list.txt", "--images", squares / "train")
    assert found["counts"] == {"0": 1}
    assert [each.split(", ")[1][:6] for each in found["faults"]] == ["line 2", "line 3", "line 4"]


def test_molecules_are_counted_in_the_training_split(tmp_path, inspect, capsys):
    (path := tmp_path / "m.csv").write_text(csv_text() + "C1CC,1,1,train\nCC,?,1,train\nCC,1,1,\n")
    found = inspect(path, "--label", "amine", "--split-column", "set")
    assert found["counts"] == Counter(str(row[1]) for row in ROWS if row[3] == "train")
    assert f"line {len(ROWS) + 2} " in found["faults"][0] and len(found["faults"]) == 3
    assert main(["inspect", str(path)]) == 1 and "--label" in capsys.readouterr().err
    path.write_text("smiles,amine\nCC,0\nC\0N,1\n")
    assert main(["inspect", str(path), "--label", "amine"]) == 1
    assert "line 3: a NUL" in capsys.readouterr().err


def test_a_split_among_the_class_folders_is_refused(squares, tmp_path, capsys):
    root = shutil.copytree(squares / "train", tmp_path / "mixed")
    shutil.copytree(squares / "test", root / "val")
    assert main(["inspect", str(root)]) == 1 and "not a class" in capsys.readouterr().err


def test_splits_are_found_and_never_taken_for_classes(squares, tmp_path, inspect, capsys):
    shutil.copytree(squares / "train", tmp_path / "training_set")
    shutil.copytree(squares / "test", tmp_path / "dev")
    shutil.copytree(squares / "test/a", tmp_path / "test_set")
    for stray in ("training_set/metadata.json", "constraints.txt", "training_notes.txt"):
        (tmp_path / stray).touch()
    found = inspect(tmp_path, "--val", tmp_path / "dev", "--no-decode")
    assert found["counts"] == dict(a=110, b=24, c=6) and list(found["splits"]) == ["train", "val"]
    assert "test split is left out" in found["faults"][0]
    shutil.rmtree(tmp_path / "training_set")
    (tmp_path / "dev").rename(tmp_path / "valid")
    assert main(["inspect", str(tmp_path)]) == 1 and "look like splits" in capsys.readouterr().err


def test_a_file_past_the_limit_is_refused_unread(tmp_path, capsys):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(9 * 2**30)
    assert main(["inspect", str(tmp_path / "huge.json")]) == 1
    assert "the limit is 8 GiB" in capsys.readouterr().err


def test_lists_and_class_counts_past_their_limits_are_refused(tmp_path, capsys):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(2**30 + 1)
    assert main(["inspect", str(tmp_path / "huge.txt")]) == 1
    assert "the limit is 1 GiB" in capsys.readouterr().err
    contents = dict(images=[], categories=[dict(id=key) for key in range(100_001)])
    (tmp_path / "many.json").write_text(json.dumps(contents))
    assert main(["inspect", str(tmp_path / "many.json")]) == 1
    assert "the limit is 100,000" in capsys.readouterr().err


def test_a_test_folder_of_unlabelled_images_is_no_class(squares, tmp_path, inspect):
    shutil.copytree(squares / "train", tmp_path / "train")
    shutil.copytree(squares / "test/a", tmp_path / "test/unknown")
    found = inspect(tmp_path, "--no-decode")
    assert list(found["counts"]) == list("abc") and "test split is left out" in found["faults"][0]


def test_a_table_beside_one_folder_of_images(squares, tmp_path, inspect, capsys):
    shutil.copytree(squares / "test/a", tmp_path / "images")
    assert main(["inspect", str(tmp_path)]) == 1 and "folders 'images'" in capsys.readouterr().err
    (tmp_path / "train.csv").write_text("Photos (*.png)\nfile,label\n0.gif,1\n1.png,0\n2.png,1\n")
    found = inspect(tmp_path)
    assert found["counts"] == {"0": 1, "1": 2} and found["faults"][0].endswith("0.gif is missing")


def test_the_training_images_do_not_stand_in_for_their_namesakes(coco, inspect):
    for split in ("train", "val"):
        edit_json(
            coco / f"{split}.json",
            lambda c: [i.update(file_name=i["file_name"].split("/")[-1]) for i in c["images"]],
        )
    assert inspect(coco, "--images", coco / "train")["faults"] == []


def test_the_other_splits_of_a_link_lie_beside_it(squares, tmp_path, inspect):
    (tmp_path / "train").symlink_to(squares / "train")
    (tmp_path / "val").symlink_to(squares / "test")
    assert list(inspect(tmp_path / "train", "--no-decode")["splits"]) == ["train", "val"]


def test_a_mask_of_another_size_and_another_encoding_are_named(coco, inspect, capsys):
    edit_json(coco / "val.json", lambda c: c["annotations"][1]["segmentation"].update(size=[9, 9]))
    assert "[1] has a mask of height and width [9, 9]" in inspect(coco)["faults"][0]
    (coco / "val.json").write_bytes('{\n"categories": "é"}'.encode("latin-1"))
    assert main(["inspect", str(coco)]) == 1 and "line 2: not UTF-8" in capsys.readouterr().err


def test_a_first_line_is_a_title_only_if_it_cannot_be_a_sample(squares, tmp_path, inspect):
    for first, count, faults in (("scan_7 0", 2, 1), ("a/0.gif 0", 2, 1), ("Photos of 2024", 1, 0)):
        (tmp_path / "list.txt").write_text(f"{first}\na/1.png 0\nc/0.png 1\n")
        found = inspect(tmp_path / "list.txt", "--images", squares / "train")
        assert (found["counts"]["0"], len(found["faults"])) == (count, faults)


def test_a_large_group_of_copies_is_printed_once(tmp_path, inspect):
    for split, number in itertools.product(("train", "val"), range(30)):
        (folder := tmp_path / split / "cat").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(folder / f"{number}.png")
    (tmp_path / "train/dog").mkdir()
    Image.new("RGB", (8, 8), "red").save(tmp_path / "train/dog/0.png")
    found = inspect(tmp_path)
    assert list(map(len, found["copies"].values())) == [10] * 30
    assert list(map(sorted, found["copy_groups"])) == [
        sorted(map(str, tmp_path.glob("train/cat/*")))
    ]
