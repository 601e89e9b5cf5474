"""Keeps the figures behind docs/results.md in benchmarks/results, and prints their tables.

python -m benchmarks.tables NAME                 # a kept one
python -m benchmarks.tables NAME --of WORK_DIR --rows TITLE... --columns TITLE=METRIC...

The second keeps the comparison in that folder. Its last row also gets its gain over the first.
"""

import argparse
import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "results"
Rows = Mapping[str, Mapping[str, Sequence[float]]]  # by row and column, a figure for each seed


def keep(name: str, title: str, rows: Rows, digits: int = 1, **more: Any) -> None:
    from reot_mm.environment import describe_machine

    rounded = {
        row: {column: [round(float(x), 3) for x in own] for column, own in cells.items()}
        for row, cells in rows.items()
    }
    kept = {"title": title, "machine": describe_machine(), "digits": digits, "rows": rounded} | more
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps(kept, indent=1) + "\n", encoding="utf-8")
    print(table(name), flush=True)


def keep_seed(name: str, title: str, seed: int, rows: Mapping[str, Mapping[str, float]]) -> None:
    """Beside the other seeds' figures, so that a long benchmark can run seed by seed."""
    path = FOLDER / f"{name}.json"
    kept = json.loads(path.read_bytes()) if path.exists() else {"seeds": [], "rows": {}}

    def joined(row: str, column: str) -> list[float]:
        earlier = zip(kept["seeds"], kept["rows"].get(row, {}).get(column, ()), strict=True)
        return [x for _, x in sorted((dict(earlier) | {seed: rows[row][column]}).items())]

    every = {row: {column: joined(row, column) for column in cells} for row, cells in rows.items()}
    keep(name, title, every, seeds=sorted({*kept["seeds"], seed}))


def table(name: str) -> str:
    kept = json.loads((FOLDER / f"{name}.json").read_bytes())
    columns = list(dict.fromkeys(x for cells in kept["rows"].values() for x in cells))
    lines = [[kept["title"], *columns]]
    for row, cells in kept["rows"].items():
        lines.append([row, *(mean_and_sd(cells.get(x, ()), kept["digits"]) for x in columns)])
    if gains := kept.get("gains"):
        cells = ("{:+.1f} [{:+.1f}, {:+.1f}]".format(*gains[x]) for x in columns)
        lines.append(["its gain over the first row", *cells])
    first, *rest = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([first, "|---" * len(lines[0]) + "|", *rest])


def mean_and_sd(figures: Sequence[float], digits: int = 1) -> str:
    spread = f" ± {statistics.stdev(figures):.{digits}f}" if len(figures) > 1 else ""
    return f"{statistics.fmean(figures):.{digits}f}{spread}" if figures else ""


def keep_comparison(
    name: str, title: str, folder: Path, titles: Sequence[str], metrics: Mapping[str, str]
) -> None:
    stored = json.loads((folder / "comparison.json").read_bytes())
    methods = list(dict.fromkeys(run["arm"] for run in stored["runs"]))
    scale = {x: 1 if x.startswith("accuracy/") else 100 for x in metrics.values()}
    rows = {
        row: {
            column: [scale[key] * x["scores"][key] for x in stored["runs"] if x["arm"] == method]
            for column, key in metrics.items()
        }
        for row, method in zip(titles, methods, strict=True)
    }
    last = {x["metric"]: x for x in stored["summary"] if x["arm"] == methods[-1]}
    gains = {
        column: [round(scale[key] * last[key][x], 3) for x in ("difference", "low", "high")]
        for column, key in (metrics.items() if methods[1:] else ())
    }
    seeds = sorted({run["seed"] for run in stored["runs"]})
    keep(name, title, rows, methods=methods, seeds=seeds, gains=gains)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--of", type=Path)
    parser.add_argument("--title", default="")
    for flag in ("--rows", "--columns"):
        parser.add_argument(flag, nargs="+")
    given = parser.parse_args()
    if not given.of:
        return print(table(given.name))
    metrics = dict(each.split("=") for each in given.columns)
    return keep_comparison(given.name, given.title, given.of, given.rows, metrics)


if __name__ == "__main__":
    main()
