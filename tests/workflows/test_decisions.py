"""From an audit's list or page to corrected labels."""

import csv
import json
import shutil
import time
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys

import reot_mm
from reot_mm.cli import main
from reot_mm.data.decisions import label_id
from reot_mm.data.manifest import file_digest
from reot_mm.reports.audit import write_audit
from reot_mm.workflows.audit import AlikePair, Audit, ClassRow, Labelled, Suspect
from tests.helpers import browser_at, edit_json, scene
from tests.workflows.small_models import SMALL, photos_of, write_images, write_objects

pytestmark = [pytest.mark.usefixtures("local_weights"), pytest.mark.one_stack]
ODD = '=<b>, "猫"'
NAMES = {0: "red", 1: "green", 2: "007", 3: ODD}
HEADER = ["path", "label", "id", "new_label", "drop"]


def decide(*rows, header=HEADER):
    with open("decisions.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return "decisions.csv"


def about(path, label, box=()):
    return str(Path(path).absolute()), label, label_id(file_digest(path), box)


def whole(label, new_label="", drop=""):
    return "", label, "", new_label, drop


@pytest.fixture
def images():
    write_images("data/train", NAMES, photos_of([0, 1, 2, 3], 24))
    write_images("data/val", NAMES, photos_of([0, 1, 2, 3], 8, start=100))
    return "data"


def counts(data, *rows):
    return reot_mm.inspect(data, decisions=decide(*rows)).counts


def test_images_are_corrected_and_the_users_files_stay(images):
    before = {x: x.read_bytes() for x in Path(images).rglob("*.png")}
    rows = [
        (*about("data/train/red/0.png", "red"), "green", ""),
        (*about("data/train/red/4.png", "red"), "red", ""),
        (*about("data/train/green/1.png", "green"), "", "x"),
        (*about("data/val/red/100.png", "red"), "a new one", ""),
        (*about("data/train/red/8.png", "green"), "007", ""),  # relabelled since
        ("gone.png", "red", "i0123456789abc", "green", ""),
        whole("007", "blue"),
        whole("pink", "red"),
    ]
    config = reot_mm.init(images, out="mine.py", decisions=decide(*rows), **SMALL)
    assert config.data.counts == {"blue": 6, ODD: 6, "green": 6, "red": 5, "a new one": 0}
    assert "change 2 labels in training and 1 in validation. Scores do not" in " ".join(
        config.notes
    )
    assert [x.split(" is not applied")[0][-6:] for x in config.data.faults] == [
        "line 9", "line 6", "line 7"
    ]  # fmt: skip
    assert before == {x: x.read_bytes() for x in Path(images).rglob("*.png")}
    again = reot_mm.inspect("mine.labels.csv")
    assert again.counts == config.data.counts and again.splits["val"]["counts"]["a new one"] == 1
    decide(*rows[1:])
    with pytest.raises(reot_mm.Refusal, match=r"decisions\.csv has changed"):
        reot_mm.train(config)


def test_classes_merge_trade_their_names_and_go(images):
    assert counts(images, whole("red", "green"), whole(ODD, drop="x")) == {"007": 6, "green": 12}
    first = (*about("data/train/red/0.png", "red"), "007", "")
    assert counts(images, first, whole("007", "Blue"))["Blue"] == 7
    assert counts(images, first, whole("007", drop="yes")) == {ODD: 6, "green": 6, "red": 5}
    traded = counts(images, first, whole("red", "007"), whole("007", "red"))
    assert (traded["007"], traded["red"]) == (6, 6)
    assert "Red" in counts(images, whole("red", "Red"))
    assert counts(images, whole("reds", "reds"), (*first[:3], "reds", ""))["reds"] == 1


def test_a_file_as_a_spreadsheet_saves_it_decides_the_same(images):
    first, second = about("data/train/007/2.png", "007"), about(f"data/train/{ODD}/3.png", ODD)
    clean = counts(images, (*first, "red", ""), (*second, "007", ""), whole("green", drop="x"))
    quoted = "\"'" + ODD.replace('"', '""') + '"'
    Path("saved.csv").write_text(
        "My review;;;;\r\nDrop;New Label;ID;Label;notes;\r\n"
        f"; Red ;{first[2].upper()};7\r\n\r\nFALSE;7.0;{second[2]};{quoted};hm\r\nTRUE;;;GREEN\r\n",
        "utf-8-sig",
        newline="",
    )
    shutil.move(images, "moved")
    assert reot_mm.inspect("moved", decisions="saved.csv").counts == clean


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([whole("red", "green"), whole("green", "007")], "line 2 makes 'red' a 'green', which"),
        ([whole("red", "green"), whole("Red", "007")], "line 3 contradicts"),
        ([whole("red", "green", "x")], "both a new_label and a drop"),
        ([whole("red", drop="maybe")], "'maybe' under drop"),
        ([("a.png", "red", "", "green", "")], "names an image, and has no id"),
        ([(*whole("red", "one"), "two")], "quotation marks"),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused(images, rows, said):
    with pytest.raises(reot_mm.Refusal, match=said):
        counts(images, *rows)


def test_a_typo_makes_no_class(images):
    with pytest.raises(reot_mm.Refusal, match="Did you mean 'green'"):
        counts(images, (*about("data/train/red/0.png", "red"), "gren", ""))


def test_objects_are_known_after_reordering_and_become_a_coco_file():
    source = write_objects("data/all.json", NAMES, photos_of([0, 1, 2, 3], 20))
    objects = json.loads(source.read_bytes())["annotations"]

    def row(index, label):
        x, y, width, height = objects[index]["bbox"]
        return about(f"data/{index // 2}.png", label, (x, y, x + width, y + height))

    rows = [(*row(0, "red"), "green", ""), (*row(1, "red"), "", "x"), (*row(2, "green"), "red", "")]

    def edit(contents):
        contents["annotations"][2]["bbox"][0] += 3
        contents["annotations"].reverse()
        for number, each in enumerate(contents["annotations"]):
            each["id"] = number

    edit_json(source, edit)
    before = reot_mm.inspect(source).counts
    file = decide(*rows, whole("007", ODD))
    config = reot_mm.init(source, out="elsewhere/mine.py", decisions=file, **SMALL)
    expected = {ODD: before[ODD] + before["007"], "green": before["green"] + 1}
    expected["red"] = before["red"] - 2
    assert config.data.counts == expected and "line 4 is not applied" in config.data.faults[0]
    written = reot_mm.inspect("elsewhere/mine.train.json")
    assert not written.faults
    assert {x["name"]: x["train"] + x["val"] for x in written.rows} == expected


def test_a_merged_lvis_class_is_absent_only_where_both_parts_were():
    lists = dict(neg_category_ids=[0, 1], not_exhaustive_category_ids=[3])  # 007 and ODD; red
    fields = {seed: lists for seed in range(8)} | {0: lists | dict(neg_category_ids=[0])}
    for name in ("train", "val"):
        write_objects(f"data/{name}.json", NAMES, photos_of([0, 1], 8), fields)
    file = decide(whole("007", ODD), whole("red", "green"))
    reot_mm.init("data", out="mine.py", decisions=file, copies="keep", **SMALL)
    first, second, *_ = json.loads(Path("mine.val.json").read_bytes())["images"]
    assert (first["neg_category_ids"], second["neg_category_ids"]) == ([], [1])
    assert first["not_exhaustive_category_ids"] == [2]


def press(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def text_of(browser, name):
    return browser.find_element("id", name).text


def saved_by(browser):
    press(browser, "s")
    for _ in range(200):
        if Path("decisions.csv").exists():
            return "decisions.csv"
        time.sleep(0.05)
    pytest.fail("The page has saved nothing.")


def test_by_keyboard_through_a_reload_to_a_trained_model():
    names = {0: "red", 1: "green", 2: "blue", 3: ODD, 4: "cyan"}
    data = write_images("data", names, photos_of(range(5), 80))
    for seed, folder in {0: "green", 1: "blue", 2: ODD, 3: "red"}.items():
        (data / names[seed] / f"{seed}.png").rename(data / folder / f"{seed}.png")
    found = reot_mm.audit(data, out="audit", **SMALL)
    seeds = [int(Path(each.path).stem) for each in found.suspects]
    assert sorted(seeds) == [0, 1, 2, 3] and [x.suggested for x in found.suspects] == [
        names[seed] for seed in seeds
    ]
    with browser_at(Path("audit/audit.html")) as browser:
        browser.find_element("id", "rank").click()
        press(browser, "l")
        assert browser.find_element("id", "large-photo").is_displayed()
        press(browser, "l", "d", "u", "a", "k", "c", "cy", Keys.ENTER)
        browser.refresh()
        assert text_of(browser, "progress") == "3 of 4 decided; not saved yet"
        assert (
            text_of(browser, "rank") == "4."
            and text_of(browser, "label") == found.suspects[3].label
        )
        browser.find_element("id", "rank").click()
        press(browser, "d")
        place = [row.name for row in found.classes].index("cyan")
        browser.find_element("css selector", f"#class-{place} img").click()
        press(browser, "x", "u", "r", "teal", Keys.ENTER)
        file = saved_by(browser)
        assert text_of(browser, "progress") == "4 of 4 decided"
    again = reot_mm.audit(data, decisions=file, out="again", **SMALL)
    assert seeds[1] not in [int(Path(each.path).stem) for each in again.suspects]
    # The new list holds the earlier decisions.
    config = reot_mm.init(data, out="mine.py", decisions="again/suspects.csv", epochs=1, **SMALL)
    labels = {
        int(Path(x["path"]).stem): x["label"]
        for x in csv.DictReader(Path("mine.labels.csv").read_text().splitlines())
    }
    expected = [names[seeds[0]], found.suspects[1].label, "teal", None]
    assert [(labels.get(x) or "").lstrip("'") or None for x in seeds] == expected
    model = reot_mm.load(reot_mm.train(config).work_dir)
    assert model.predict(data / "cyan/4.png")[0].names[0] == "teal" and not config.data.faults


def test_2000_decisions_among_1203_classes():
    scene(0, (300, 300)).save("a.png")
    names = [f"class {index}" for index in range(1203)]
    rows = [ClassRow(x, 1, [Labelled("a.png", x, "train", (), ())] * 8, True) for x in names]
    suspects = [
        Suspect("a.png", name, names[0], 1.0, "train", (), (), f"i{index}")
        for index, name in enumerate(names * 10)
    ]
    pairs, order = (
        [AlikePair(names[0], x, 0.5) for x in names[1:]],
        {"class 7": "class 8", "class 8": "class 7"},
    )
    write_audit(Audit(rows, suspects, pairs, [], 10**5, [], 9, 9, order), Path("out"))
    assert Path("out/audit.html").stat().st_size < 30e6
    with browser_at(Path("out/audit.html")) as browser:
        assert len(browser.find_elements("css selector", "[id^=class-]")) == 1203
        browser.find_element("partial link text", "Suspect labels").click()
        browser.execute_script(
            "steps = data.items.slice(0, 1998).map(x => ({row: {...x, new_label: x.label}}));"
            "changed(); choose(null); draw()"
        )
        press(browser, "a", "a", "o", "f", "class 1202", Keys.ENTER)
        assert text_of(browser, "progress").startswith("1 of 2 decided")
        press(browser, "m", "class 3", Keys.ENTER)
        saved = list(csv.DictReader(Path(saved_by(browser)).read_text().splitlines()))
    assert len(saved) == 2003 and saved[-1]["new_label"] == "class 0"
    assert {x["label"]: x["new_label"] for x in saved[:3]} == order | {"class 1202": "class 3"}


def test_the_command_says_what_to_do_next(images, capsys):
    flags = ["--backbone", "resnet10t", "--image-size", "64"]
    assert (
        main(["audit", images, "--out", "out", "--decisions", decide(whole("red", "rot")), *flags])
        == 0
    )
    assert "reot init --decisions" in capsys.readouterr().out
    assert Path("out/suspects.csv").read_text().splitlines()[-1] == ",red,,,,,rot,"


def test_of_two_copies_only_the_named_one_is_dropped_also_after_a_move(images):
    shutil.copy("data/train/red/0.png", "data/train/red/again.png")
    rows = [
        (*about(f"data/train/red/{x}.png", "red"), *y)
        for x, y in [(0, ["red"]), ("again", ["", "x"])]
    ]
    shutil.move(images, "moved")
    assert counts("moved", *rows)["red"] == 6
