"""Finds a trained model in the folder of a run or of an export."""

import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from reot_mm.checks import some_of, warn
from reot_mm.data.origin import read_origin
from reot_mm.errors import BadValue
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.record import Input, ModelRecord
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.runtime.run_folder import checkpoints_in
from reot_mm.tasks import family_of
from reot_mm.tasks.image_recipes import use_input

from .compare.runs import read_stored
from .runners import Name, method_config

# What compare and export also write.
NOT_CONFIGS = (
    "planned.",
    "stage.",
    "decoder.",
    "parts_",
    "predict.",
    "mmcv_operators.",
    "beside_transformers.",
)
SCORING = re.compile(r"\d{8}_\d{6}")  # mmengine names the config of a test by its time


def trained_model(
    config: Name, checkpoint: Name | None, loss: str | None, options: Mapping[str, Any] | None
) -> tuple[Config, str]:
    """The config and the checkpoint that a command's arguments name."""
    cfg, weights = model_to_refit(config, checkpoint, loss, options)
    read_as_trained(cfg, weights)
    return cfg, weights


def model_to_refit(
    config: Name, checkpoint: Name | None, loss: str | None, options: Mapping[str, Any] | None
) -> tuple[Config, str]:
    """The same, with the namer that the config asks for."""
    if Path(config).is_dir():
        config, checkpoint = files_of_run(Path(config), Path(checkpoint) if checkpoint else None)
    elif checkpoint is None:
        raise BadValue(f"{config} is no run's folder. Give one, or a config and a checkpoint.")
    elif Path(checkpoint).is_dir():
        checkpoint = checkpoint_of_run(Path(checkpoint))
    cfg, written = method_config(config, loss, options), read_origin(Path(config)).get("input")
    # What `init` chose for other data gives way to what the model knows. A user's own edit stays.
    if written and Input.read(map(written.get, Input._fields)) == (chosen := Input.of(cfg)):
        own = ModelRecord.of(read_checkpoint(os.fspath(checkpoint))).input
        if own and own != chosen:
            use_input(cfg, own)
            warn(f"{config} was written for other data. The model reads photos as in its training.")
    return cfg, os.fspath(checkpoint)


def keep_its_start(cfg: Config, may_move: bool, to_resume: bool) -> None:
    """A run must not write over the weights that it starts from, nor over their source."""
    start = cfg.get("load_from")
    if cfg.get("resume") or not (start and Path(start).is_file()):
        return
    sources = filter(None, [start, ModelRecord.of(read_checkpoint(start)).started_from])
    if {Path(x).resolve() for x in sources}.isdisjoint(
        checkpoints_in(Path(cfg.work_dir).resolve())
    ):
        return
    if not may_move:
        raise BadValue(
            f"The weights that it starts from are in {cfg.work_dir}. Give another --work-dir."
        )
    free = next(x for x in itertools.count(2) if not checkpoints_in(Path(f"{cfg.work_dir}-{x}")))
    cfg.work_dir = f"{cfg.work_dir}-{max(2, free - to_resume)}"


def read_as_trained(cfg: Config, checkpoint: str) -> None:
    """A namer's networks are those that it was fitted with, whatever a new one would get."""
    if (naming := family_of(cfg).naming) and naming.detach(cfg)[1]:
        naming.as_fitted(cfg, ModelRecord.of(read_checkpoint(checkpoint)).config)


def files_of_run(folder: Path, checkpoint: Path | None) -> tuple[Path, Path]:
    return config_of_run(folder), checkpoint or checkpoint_of_run(folder)


def config_of_run(folder: Path) -> Path:
    configs = [path for path in folder.glob("*.py") if not path.name.startswith(NOT_CONFIGS)]
    configs = [path for path in configs if not SCORING.fullmatch(path.stem)]
    return _only(configs, "config", folder)


def checkpoint_of_run(folder: Path) -> Path:
    """The weights that it was scored by, or else the last ones."""
    best = (read_stored(folder / "result.json", "scores") or {}).get("weights", "last")
    found = latest_checkpoint(folder) if best == "last" else folder / best
    return Path(found or _only(list(folder.glob("*.pth")), "checkpoint", folder))


def _only(paths: list[Path], what: str, folder: Path) -> Path:
    if len(paths) != 1:
        held = f"several: {some_of(sorted(path.name for path in paths))}" if paths else "none"
        raise BadValue(
            f"{folder} needs one {what}, and has {held}. Name the config and checkpoint."
        )
    return paths[0]
