"""Sends a run's log to an experiment tracker, through mmengine's backends.

A tracker is no part of the config, so it changes no fingerprint, and `reot test` opens no run.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from mmengine.runner import Runner
from mmengine.visualization import MLflowVisBackend, TensorboardVisBackend, WandbVisBackend

from reot_mm.checks import check_choice
from reot_mm.choices import TRACKERS
from reot_mm.environment import require
from reot_mm.patches import replaced

PARAMETERS = ("model", "optim_wrapper", "train_cfg", "randomness")
# Of what Weights & Biases would gather by itself.
NOTHING_ELSE = {
    **dict.fromkeys(("save_code", "x_save_requirements"), False),
    **dict.fromkeys(("disable_code", "disable_git", "x_disable_meta", "x_disable_stats"), True),
    "console": "off",
}


class Tracker(NamedTuple):
    kind: str
    folder: str  # its local files go below this one, whose name is also the experiment's
    run: str = ""


def check_tracker(kind: str) -> str:
    require(check_choice("--track", kind, TRACKERS), purpose=f"--track {kind}")
    return kind


class MLflowBackend(MLflowVisBackend):
    def add_scalars(self, scalar_dict: dict, step: int = 0, **unused: Any) -> None:  # type: ignore[override]
        """MLflow would stop the run at a class such as ``cup (paper)``."""
        super().add_scalars({_escaped(key): x for key, x in scalar_dict.items()}, step)


class WandbBackend(WandbVisBackend):
    def add_config(self, config: Any, **unused: Any) -> None:
        """mmengine's own would upload every Python file below the current folder too."""
        self.experiment.config.update(config.to_dict(), allow_val_change=True)


def _escaped(name: str) -> str:
    """Different names stay different."""
    return re.sub(r"[^\w /-]|/(?=/|$)", lambda found: f"_{ord(found[0]):x}_", name)


@contextmanager
def tracked(runner: Runner, tracker: Tracker | None) -> Iterator[None]:
    if tracker is None or runner.rank != 0:
        yield
        return
    (folder := Path(tracker.folder, tracker.kind).resolve()).mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):  # runs that start together would each create the database
        backend = _backend(tracker, folder, runner)
        backend.add_config(runner.cfg)
    # Not one of the visualizer's own, which it would close before the last scores are in.
    log = runner.visualizer.add_scalars

    def add_scalars(scalars: dict, step: int = 0, **more: Any) -> None:
        log(scalars, step, **more)
        backend.add_scalars(dict(scalars), step)

    try:
        with replaced(runner.visualizer, "add_scalars", add_scalars):
            yield
    except BaseException:
        if isinstance(backend, MLflowVisBackend):
            backend.experiment.end_run("FAILED")
        elif isinstance(backend, WandbVisBackend):
            backend.experiment.finish(exit_code=1)
        else:
            backend.close()
        raise
    backend.close()


def _backend(tracker: Tracker, folder: Path, runner: Runner) -> Any:
    experiment = folder.parent.name
    if tracker.kind == "tensorboard":
        return TensorboardVisBackend(str(folder / re.sub(r"[^\w+=,.-]+", "_", tracker.run)))
    if tracker.kind == "wandb":
        project = os.environ.get("WANDB_PROJECT", experiment)
        named = {"project": project, "name": tracker.run}
        return WandbBackend(str(folder), named | {"settings": NOTHING_ELSE})
    server = os.environ.get("MLFLOW_TRACKING_URI")
    return MLflowBackend(
        str(folder),
        os.environ.get("MLFLOW_EXPERIMENT_NAME", experiment),
        tracker.run,
        tracking_uri=server or f"sqlite:///{(folder / 'mlflow.db').as_posix()}",
        artifact_location=None if server else folder.as_uri(),
        artifact_suffix=(),  # the work folder lists the user's files
        tracked_config_keys=[key for key in PARAMETERS if key in runner.cfg],  # type: ignore[arg-type]
    )
