"""Trains and scores the run in a folder: ``python -m reot_mm.workflows.compare.worker FOLDER``."""

import copy
import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from filelock import FileLock
from mmengine.config import Config

from reot_mm.errors import MissingFile
from reot_mm.files import write_json
from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.distributed import torchrun
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.tasks import task_of
from reot_mm.workflows.rebalance.run import Request, rebalance

from .folds import fold_config, joined_result
from .runs import is_finished, plan_run, read_stored
from .stage import Observer, last_words, train_and_score


def _run_stage(cfg: Config, folder: Path, observer: Observer) -> dict[str, Any]:
    if (ranks := cfg.get("ranks", 1)) == 1:
        return train_and_score(cfg, folder, observer)
    write_config(folder / "stage.py", cfg)
    settings = [str(observer.progress), observer.stage, observer.stages, observer.fixed_ap]
    stage = ["-m", "reot_mm.workflows.compare.stage", str(folder), json.dumps(settings)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen([sys.executable, *torchrun(ranks), *stage]) as process:
        try:
            if process.wait():
                sys.exit(1)  # a rank has said why
        finally:
            process.terminate()  # which torchrun passes on to its ranks
    return json.loads((folder / "stage.json").read_bytes())


def _both_stages(cfg: Config, folder: Path, fixed_ap: bool) -> dict[str, Any]:
    """The first stage is a run of its own, so that other second stages can share it."""
    second, seed = Config(cfg.pop("then")), cfg.randomness.seed
    first = plan_run("first stage", cfg, seed, folder.parents[1])
    progress = folder / "progress.json"
    earlier = _finish(first.folder, first.cfg, Observer(progress, 0, 2, fixed_ap))
    checkpoint = latest_checkpoint(first.folder)
    if checkpoint is None:
        raise MissingFile(f"{first.folder} has no checkpoint. Delete it, and it is trained again.")
    if second.get("rebalance"):
        (out := folder / "rebalanced.pth").unlink(missing_ok=True)
        rebalance(second, checkpoint, out, Request(score=False, **second.rebalance))
        checkpoint = str(out)
    task_of(second).start_from(second, checkpoint)
    second.randomness = {**second.get("randomness", {}), "seed": seed}
    result = _run_stage(second, folder, Observer(progress, 1, 2, fixed_ap))
    for split, figures in earlier["scores"].items():
        own = result["scores"].get(split, {})
        # Such as a probe's kNN scores. What both stages measure must not come from the first.
        measured = {key.partition("/")[0] for key in own}
        others = {key: figures[key] for key in figures if key.partition("/")[0] not in measured}
        result["scores"][split] = others | own
    seconds = earlier["seconds"] + result["seconds"]
    return result | {"seconds": seconds, "first_stage": first.folder.name}


def _every_fold(cfg: Config, folder: Path) -> dict[str, Any]:
    """Each fold is a run of its own, so that a stopped comparison keeps the finished ones."""
    count, seed = cfg.folds.count, cfg.randomness.seed
    runs = [plan_run("fold", fold_config(cfg, i), seed, folder.parents[1]) for i in range(count)]
    for index, run in enumerate(runs):
        _finish(
            run.folder, copy.deepcopy(run.cfg), Observer(folder / "progress.json", index, count)
        )
    return joined_result(runs, folder, cfg.folds.split)


def _finish(folder: Path, cfg: Config, observer: Observer) -> dict[str, Any]:
    path = folder / "result.json"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):  # another comparison may be at the same run
        if not is_finished(read_stored(path, "scores"), observer.fixed_ap):
            if cfg.get("folds"):
                write_json(path, _every_fold(cfg, folder))
            elif cfg.get("then"):
                write_json(path, _both_stages(cfg, folder, observer.fixed_ap))
            else:
                write_json(path, _run_stage(cfg, folder, observer))
    return json.loads(path.read_bytes())


if __name__ == "__main__":
    run_folder = Path(sys.argv[1])
    watcher = Observer(run_folder / "progress.json", 0, 1, "--no-fixed-ap" not in sys.argv[2:])
    with last_words():
        _finish(run_folder, Config.fromfile(str(run_folder / "planned.py")), watcher)
