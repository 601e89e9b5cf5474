"""Trains and scores the run in a folder: ``python -m reot_mm.workflows.compare.worker FOLDER``."""

import json
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from filelock import FileLock
from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from reot_mm.errors import MissingFile
from reot_mm.files import write_json
from reot_mm.runtime.config_source import write_config
from reot_mm.runtime.distributed import torchrun
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.runtime.tracking import Tracker
from reot_mm.tasks import family_of
from reot_mm.workflows.naming import fit_namer
from reot_mm.workflows.plan import Plan, Stage
from reot_mm.workflows.rebalance.run import Request, rebalance

from .fingerprints import Fingerprints
from .folds import fold_config, joined_result
from .runs import PROGRESS, UNTRAINED, Run, is_finished, plan_run
from .stage import Observer, last_words, train_and_score


class Worker:
    def __init__(self, folder: Path, fixed_ap: bool) -> None:
        planned = Config.fromfile(str(folder / "planned.py")).to_dict()
        self.run = Run("", planned["seed"], Plan.from_dict(planned["plan"]), folder)
        self.prints, self.fixed_ap = Fingerprints(dict(planned["known"])), fixed_ap
        self.tracker = planned.get("tracker") and Tracker(*planned["tracker"])
        plan = self.run.plan
        for imports in filter(None, (stage.cfg.get("custom_imports") for stage in plan.stages)):
            import_modules_from_strings(**imports)
        self.steps = plan.folds.count if plan.folds else len(plan.stages)

    def finish(self, run: Run, step: int) -> dict[str, Any]:
        """``step`` is its place among the trainings that the progress bar stands for."""
        run.folder.mkdir(exist_ok=True)
        with FileLock(run.folder / "lock"):  # another comparison may be at the same run
            if not is_finished(run.result(), self.fixed_ap):
                result = self._every_fold(run) if run.plan.folds else self._last_stage(run, step)
                write_json(run.folder / "result.json", result)
        return run.result() or {}

    def _part(self, plan: Plan) -> Run:
        """A run of its own, so that other runs share it, and a stopped comparison keeps it."""
        return plan_run("", plan, self.run.seed, self.run.folder.parents[1], self.prints)

    def _every_fold(self, run: Run) -> dict[str, Any]:
        plan = run.plan.seeded(run.seed)
        configs = (fold_config(plan, index) for index in range(self.steps))
        folds = [self._part(Plan((Stage(cfg),), plan.ranks)) for cfg in configs]
        for index, fold in enumerate(folds):
            self.finish(fold, index)
        return joined_result(folds, run.folder, plan.folds.split if plan.folds else "test")

    def _tracker_of(self, step: int) -> Tracker | None:
        """The last stage has the run's own name."""
        part = "fold" if self.run.plan.folds else "stage" * (step < self.steps - 1)
        name = self.tracker and self.tracker.run + f", {part} {step + 1}" * bool(part)
        return self.tracker and self.tracker._replace(run=name)

    def _last_stage(self, run: Run, step: int) -> dict[str, Any]:
        stage = run.plan.seeded(run.seed).stages[-1]
        observer = Observer(
            self.run.folder / PROGRESS,
            step,
            self.steps,
            self.fixed_ap,
            stage.action == "train",
            self._tracker_of(step),
        )
        if (earlier := run.plan.earlier()) is None:
            return _run_stage(stage.cfg, run, observer)
        before = self.finish(source := self._part(earlier), step - 1)
        cfg = Config(stage.cfg.to_dict())  # the earlier stage's fingerprint covers those weights
        family_of(cfg).start_from(cfg, _first_weights(stage, source, run.folder))
        result = _run_stage(cfg, run, observer)
        for split, scores in before["scores"].items():
            own = result["scores"].get(split, {})
            # Such as a probe's kNN scores. What both stages measure must not come from the first.
            measured = {key.partition("/")[0] for key in own}
            others = {key: scores[key] for key in scores if key.partition("/")[0] not in measured}
            result["scores"][split] = others | own
        seconds = before["seconds"] + result["seconds"]
        return result | {"seconds": seconds, "first_stage": source.folder.name}


def _first_weights(stage: Stage, source: Run, folder: Path) -> str:
    """Those of the stage before; for a stage that does not train, with its change made."""
    trained = source.plan.stages[-1].action == "train"
    checkpoint = latest_checkpoint(source.folder) if trained else source.checkpoint()
    if checkpoint is None:
        raise MissingFile(f"{source.folder} has no checkpoint. Delete it, and it is trained again.")
    if stage.action == "train":
        return str(checkpoint)
    (out := folder / UNTRAINED[stage.action]).unlink(missing_ok=True)
    if stage.action == "name":
        fit_namer(stage.cfg, str(checkpoint), out)
    else:
        rebalance(stage.cfg, str(checkpoint), out, Request(strength=stage.strength, score=False))
    return str(out)


def _run_stage(cfg: Config, run: Run, observer: Observer) -> dict[str, Any]:
    if run.plan.ranks == 1:
        return train_and_score(cfg, run.folder, observer)
    write_config(run.folder / "stage.py", cfg)
    settings = [
        observer.stage,
        observer.stages,
        observer.fixed_ap,
        observer.trains,
        observer.tracker,
    ]
    arguments = [str(run.folder), json.dumps([str(observer.progress), *settings])]
    command = [*torchrun(run.plan.ranks), "-m", "reot_mm.workflows.compare.stage", *arguments]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with subprocess.Popen([sys.executable, *command]) as process:
        try:
            if process.wait():
                sys.exit(1)  # a rank has said why
        finally:
            process.terminate()  # which torchrun passes on to its ranks
    return json.loads((run.folder / "stage.json").read_bytes())


if __name__ == "__main__":
    with last_words():
        worker = Worker(Path(sys.argv[1]), "--no-fixed-ap" not in sys.argv[2:])
        worker.finish(worker.run, worker.steps - 1)
