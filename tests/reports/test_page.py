import base64
import csv
import json
import re
from html.parser import HTMLParser

from mmengine.config import Config

from reot_mm.files import write_json
from reot_mm.reports.comparison import write_comparison
from reot_mm.reports.page import _log
from reot_mm.workflows.compare.comparison import Comparison
from reot_mm.workflows.compare.runs import FORMAT, Run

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
    return Run(arm, seed, Config(), folder)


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
    assert "script" not in page.tags and "+20.00 [+20.00, +20.00]" in cells
    assert re.search(rf"Gained most.*{re.escape(FORMULA)}\|0\|11.0\|61.0\|\+50.0\|Lost most", cells)
    assert f"{ODD}|500|91.0|81.0|-10.0" in cells and "Lambda" in page.texts
    sources = re.findall(r'src="([^"]*)"', text)
    assert len(sources) == 3 and all(each.startswith("data:") for each in sources)
    assert "&lt;script&gt;" in base64.b64decode(sources[0].partition(",")[2]).decode()
    with (tmp_path / "comparison.csv").open(encoding="utf-8-sig") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith("=")]
