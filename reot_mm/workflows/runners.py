"""From a config's name and a command's flags to a Runner, for any family."""

import os
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner

from reot_mm.checks import check_choice
from reot_mm.runtime.configs import load_config
from reot_mm.runtime.distributed import RANK_VARIABLES
from reot_mm.runtime.launch import new_runner
from reot_mm.tasks import family_of
from reot_mm.tasks.weights import ByNameHook

from .methods import check_options_kept, with_method

Name = str | os.PathLike[str]


def method_config(name: Name, loss: str | None, options: Mapping[str, Any] | None) -> Config:
    """With ``--cfg-options`` and ``--loss`` applied."""
    cfg = load_config(os.fspath(name), options := dict(options or {}))
    if loss:
        cfg = with_method(cfg, loss)
        check_options_kept(options, [cfg])
    return cfg


def run_config(
    name: Name,
    loss: str | None,
    options: Mapping[str, Any] | None,
    work_dir: Name | None,
    launcher: str,
) -> Config:
    return placed(method_config(name, loss, options), loss, work_dir, launcher)


def placed(cfg: Config, loss: str | None, work_dir: Name | None, launcher: str) -> Config:
    # Each loss keeps its own checkpoints.
    default = Path("work_dirs", Path(cfg.filename).stem, (loss or "").replace(":", "-"))
    cfg.work_dir = os.fspath(work_dir or cfg.get("work_dir") or default)
    cfg.launcher = check_choice("launcher", launcher, ("none", *RANK_VARIABLES))
    return cfg


def build_runner(cfg: Config) -> Runner:
    (family := family_of(cfg)).prepare_run(cfg)
    runner = new_runner(cfg)
    if family.recipe and "weights" in family.recipe.takes:
        runner.register_hook(ByNameHook(family))
    return runner


def numbers_in(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {key: float(value) for key, value in metrics.items() if isinstance(value, Real)}
