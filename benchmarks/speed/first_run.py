"""The time from labels to a default detector, and to its answers, beside earlier checkouts.

python -m benchmarks.speed.first_run BEFORE RELEASE [--every N] [--only ROW...]

BEFORE is a checkout of commit 4e5c4fe, which has the encoder and none of the work on speed, and
RELEASE one of 0.3.0. It takes hours, on data/plantdoc_lt. `--every` takes a part of that, but
its weaker detector finds far more to name. Each row starts with an empty cache, and its second
run has another seed. Times are the processor's, on one thread; the row with two threads has the
clock's, so keep the machine quiet for that. Run it again to resume.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.tables import keep

DATA, WORK = Path("data/plantdoc_lt").absolute(), Path("work_dirs/first_run").absolute()
PREDICT = """
import sys, time, reot_mm
clock, model, photos = getattr(time, sys.argv[1]), reot_mm.load("first"), sys.argv[2:]
model.predict(photos[0])
started = clock()
model.predict(photos)
print((clock() - started) / len(photos))
"""


def write_part(every: int) -> list[str]:
    """Returns some of its validation photos."""
    for split in ("train", "val"):
        part = json.loads((DATA / f"{split}.json").read_bytes())
        part["images"] = part["images"][::every]
        ids = {each["id"] for each in part["images"]}
        part["annotations"] = [x for x in part["annotations"] if x["image_id"] in ids]
        (WORK / "data").mkdir(parents=True, exist_ok=True)
        (WORK / f"data/{split}.json").write_text(json.dumps(part))
    return [str(DATA / "images" / each["file_name"]) for each in part["images"][:20]]


def measured(
    folder: Path, checkout: Path, flags: list[str], variables: dict[str, str], photos: list[str]
) -> dict[str, list[float]]:
    own = os.environ | {"PYTHONPATH": str(checkout.absolute()), "OMP_NUM_THREADS": "1"} | variables
    own["MKL_NUM_THREADS"], is_alone = own["OMP_NUM_THREADS"], own["OMP_NUM_THREADS"] == "1"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()

    def now() -> float:
        return sum(os.times()[2:4]) if is_alone else time.perf_counter()

    def seconds(*words: str) -> float:
        started = now()
        subprocess.run([sys.executable, "-m", "reot_mm", *words], cwd=folder, env=own, check=True)
        return now() - started

    def trained(name: str, seed: int) -> float:
        return seconds(
            "train", "a.py", "--work-dir", name, "--cfg-options", f"randomness.seed={seed}"
        )

    data = str(WORK / "data"), "--images", str(DATA / "images")
    row = {"first run, s": [seconds("init", *data, *flags, "--out", "a.py") + trained("first", 0)]}
    if is_alone and "--freeze" not in flags:
        row["second run, s"] = [trained("second", 1)]
    command = [
        sys.executable,
        "-c",
        PREDICT,
        "process_time" if is_alone else "perf_counter",
        *photos,
    ]
    printed = subprocess.check_output(command, cwd=folder, env=own)
    return row | {"predict, ms a photo": [1000 * float(printed.split()[-1])], "AP": box_aps(folder)}


def box_aps(folder: Path) -> list[float]:
    """Of the first run, and of the second if there is one."""
    logs = sorted(folder.glob("*/*/vis_data/scalars.json"))
    return [100 * json.loads(x.read_text().splitlines()[-1])["coco/bbox_AP"] for x in logs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("before", type=Path)
    parser.add_argument("release", type=Path)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--only", nargs="+", type=int, help="the rows' numbers, from 0")
    given, today, about = (
        parser.parse_args(),
        Path(__file__).parents[2],
        ["--about", "a plant leaf"],
    )
    settings = {
        "0.3.0, without an encoder": (given.release, ["--freeze"], {}),
        "with the encoder, before tuning": (given.before, about, {}),
        "today, in float32": (today, about, {"REOT_FLOAT32": "1"}),
        "today, in bfloat16": (today, about, {}),
        "the same, on two cores": (today, about, {"OMP_NUM_THREADS": "2"}),
    }
    photos, rows = write_part(given.every), dict[str, dict[str, list[float]]]()
    for number, (title, own) in enumerate(settings.items()):
        stored = WORK / f"{given.every}-{number}.json"
        if not stored.exists() and number in (given.only or [number]):
            stored.write_text(json.dumps(measured(stored.with_suffix(""), *own, photos)))
        if stored.exists():
            rows[title] = json.loads(stored.read_bytes())
    keep("first_run", "", rows, every=given.every)


if __name__ == "__main__":
    main()
