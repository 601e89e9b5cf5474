import base64
import csv
import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from mmengine.config import Config

from reot_mm.cli import main
from reot_mm.files import write_json
from reot_mm.metrics.detections import Detections
from reot_mm.metrics.matching import match
from reot_mm.metrics.mistakes import describe_detector
from reot_mm.metrics.truth import CocoFile
from reot_mm.reports.comparison import table_cells, write_comparison
from reot_mm.reports.page import _log
from reot_mm.reports.verdict import title_of, verdict
from reot_mm.workflows.compare.comparison import Comparison
from reot_mm.workflows.compare.runs import FORMAT, Run
from reot_mm.workflows.compare.summary import summarise
from reot_mm.workflows.methods import plan_method
from tests.helpers import browser_at, saved, tiny_classifier

ODD, FORMULA = "<script>alert('$\\x$')</script>", "=1+1"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts += [data.strip()] * bool(data.strip())


def finished(folder, arm, seed, recalls):
    folder = folder / f"runs/{seed}-{sum(recalls)}"
    (folder / "1/vis_data").mkdir(parents=True)
    log = [json.dumps(dict(step=step, loss=1 / step, lam=step / 2)) for step in (1, 2)]
    (folder / "1/vis_data/scalars.json").write_text("\n".join([*log, '{"step": 3, "lo']))
    scores = {
        f"accuracy/recall/{k}": v + seed for k, v in zip((ODD, FORMULA), recalls, strict=True)
    }
    scores["accuracy/top1"] = sum(recalls) / 2 + seed
    result = dict(
        scores=dict(test=scores), classes={ODD: 500, FORMULA: 0}, machine=dict(device="x")
    )
    write_json(folder / "result.json", result | dict(format=FORMAT))
    return Run(arm, seed, plan_method(Config(), None), folder)


def test_scoring_the_best_epoch_is_no_point_of_the_curve(tmp_path):
    run = finished(tmp_path, "a", 0, (1, 2))
    (run.folder / "1/vis_data/scalars.json").write_text('{"step": 2, "a": 1}\n{"step": 2, "a": 9}')
    assert _log(run)[-1]["a"] == 1


def test_the_page_has_the_figures_and_keeps_names_as_text(tmp_path):
    arms = {FORMULA: (90, 10), ODD: (80, 60)}
    runs = [finished(tmp_path, arm, seed, arms[arm]) for seed in (0, 2) for arm in arms]
    write_comparison(Comparison(runs, "test"), tmp_path)
    text = (tmp_path / "comparison.html").read_text(encoding="utf-8")
    page = Page(text)
    cells = "|".join(page.texts)
    assert "script" not in page.tags and "+20.0|[+20.0, +20.0]" in cells
    assert re.search(
        rf"Gained most.*{re.escape(FORMULA)}\|0\|n/a\|11.0\|61.0\|\+50.0\|Lost most", cells
    )
    assert f"{ODD}|500|n/a|91.0|81.0|-10.0" in cells and "Lambda" in page.texts
    sources = re.findall(r'src="([^"]*)"', text)
    assert len(sources) == 3 and all(each.startswith("data:") for each in sources)
    assert "&lt;script&gt;" in base64.b64decode(sources[0].partition(",")[2]).decode()
    with (tmp_path / "comparison.csv").open(encoding="utf-8-sig") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]


def verdict_of(**arms):
    scores = {
        arm: {
            seed: {"accuracy/balanced": each[0], "accuracy/ece": each[1]}
            for seed, each in enumerate(runs)
        }
        for arm, runs in arms.items()
    }
    rows = summarise(scores)
    return verdict(rows, ["accuracy/balanced", "accuracy/ece"]), table_cells(rows, ["ece"])


def test_a_verdict_tells_knn_accuracy_from_a_probes():
    assert title_of("knn/top1") == "kNN top-1 accuracy"
    assert title_of("accuracy/top1") == "top-1 accuracy"


def test_after_a_failed_seed_the_verdict_quotes_the_paired_ones():
    said, _ = verdict_of(stock=[(50, 1), (51, 1), (60, 1)], reot=[(52, 1), (53.01, 1)])
    assert said == (
        "reot is better than stock in balanced accuracy: 2.0 higher on the seeds that both "
        "finished."
    )


def test_a_change_for_the_worse_never_reads_as_a_gain():
    stock = [(50, 24), (51, 24), (52, 24)]
    said, cells = verdict_of(stock=stock, ldam=[(60, 44), (61.1, 44.5), (62, 44.5)])
    assert said == (
        "ldam is better than stock in balanced accuracy: 61.0 against 51.0; it is worse in "
        "calibration error."
    )
    assert cells[-1][0] == "↳ change" and re.fullmatch(r"\+20.3 \[.*\] \(worse\)", cells[-1][2])
    unclear = verdict_of(stock=stock, b=[(50, 1), (51, 40), (52, 24)])[1]
    assert re.fullmatch(r"-2.3 \[.*\]", unclear[-1][2])
    assert "is worse than" in verdict_of(stock=stock, b=[(40, 1), (41, 1), (42.1, 1)])[0]
    assert "neither clearly" in verdict_of(stock=stock, b=[(70, 1), (41, 1), (52, 1)])[0]
    assert "One seed cannot tell" in verdict_of(stock=stock[:1], b=[(70, 1)])[0]


def test_a_detectors_mistakes(tmp_path):
    objects = [(1, 0), (1, 20), (1, 40), (2, 60)]
    contents = dict(
        images=[dict(id=1, width=99, height=99)],
        categories=[dict(id=1, name="rare", frequency="r"), dict(id=2, name="big", frequency="f")],
        annotations=[dict(image_id=1, category_id=c, bbox=[x, 0, 9, 9]) for c, x in objects],
    )
    truth = CocoFile("truth", contents=contents)
    truth.check_scorable(masks=False)
    # Each as its left edge, its label and its score.
    rows = [(0, 0, 0.91), (0, 1, 0.6), (20, 1, 0.8), (40, 0, 0.11), (65, 1, 0.7), (85, 1, 0.6)]
    rows = np.array(rows)
    boxes = np.array([[x, 0, 9, 9] for x in rows[:, 0]])
    found = Detections(1, boxes, rows[:, 2], rows[:, 1].astype(int), path="a.png")
    mistakes = describe_detector(truth, [found], match(truth, [found], "bbox"), 0.5)
    assert mistakes["examples"] == dict(rare=3, big=1)
    assert mistakes["confusions"] == [["rare", "big", 1]]
    assert [(x["box"][0], x["predicted"]) for x in mistakes["rare_errors"]] == [
        (20, "big"),
        (40, None),
    ]
    assert mistakes["curves"]["rare"]["recall"][::25] == pytest.approx([2 / 3, 1 / 3, 0])
    assert {x: (y["right"], y["said"]) for x, y in mistakes["classes"].items()} == dict(
        rare=(1, 1), big=(0, 3)
    )
    assert {own["count"] for own in mistakes["errors"].values()} == {1}
    # F1 is 2 * right / (objects + said): a half for "rare", and nothing for "big".
    fixed = dict(missed=(4 / 5, 0), misnamed=(4 / 5, 0), misplaced=(1 / 2, 1 / 2), false=(1 / 2, 0))
    for kind, scores in fixed.items():
        assert mistakes["errors"][kind]["gain"] == pytest.approx(np.mean(scores) - 1 / 4)


@pytest.mark.one_stack
def test_the_page_in_a_browser(squares, tmp_path):
    name = "<img src=x> 猫 قطة $x$"
    data = shutil.copytree(squares, tmp_path / "data")
    for split in ("train", "test"):
        (data / split / "c").rename(data / split / f"c {name}")
    cfg = tiny_classifier(data, tmp_path / "work")
    cfg.train_dataloader.num_batch_per_epoch = 1  # so that it still makes mistakes
    flags = ["--losses", "stock", "reot", "--seeds", "0", "--work-dir", str(tmp_path)]
    assert main(["compare", saved(cfg, tmp_path), *flags]) == 0

    with browser_at(tmp_path / "comparison.html") as browser:
        text = browser.find_element("tag name", "body").text
        widths = browser.execute_script("return [...document.images].map(i => i.naturalWidth)")
        assert browser.execute_script("return document.body.scrollWidth <= innerWidth")
    assert text.splitlines()[1].startswith("One seed cannot tell whether reot beats stock")
    assert str(data / "train") in text and text.count("/epoch_1.pth") == 2
    assert re.search(rf"c {re.escape(name)} [ab] \d+\.0 15", text) and "taken for" in text
    assert len(widths) > 10 and min(widths) > 0
