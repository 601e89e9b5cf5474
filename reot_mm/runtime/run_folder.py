"""A run's folder holds one model: its config, and the weights that this config has made."""

import re
import shutil
from itertools import count
from pathlib import Path

from reot_mm.checks import tell
from reot_mm.errors import FileFault

from .checkpoints import read_checkpoint

CHECKPOINTS = ("epoch_*.pth", "iter_*.pth", "best_*.pth", "named.pth")
VALIDATED = "validated"  # the folder of the scored model, after `--all-labels`
BESIDE_THEM = ("last_checkpoint", "data.json", "thresholds", "result.json", "report.html")


def checkpoints_in(folder: Path) -> list[Path]:
    """Those of the folder's run, and no other weights that lie there."""
    return [path for pattern in CHECKPOINTS for path in folder.glob(pattern)]


def config_behind(folder: Path) -> Path | None:
    """The one that has made the folder's checkpoints, if that is known."""
    for path in checkpoints_in(folder):
        try:
            meta = read_checkpoint(str(path)).get("meta") or {}
        except FileFault:
            continue
        # mmengine names an experiment by its config and its time.
        stem = re.sub(r"_\d{8}_\d{6}$", "", meta.get("experiment_name") or "config")
        names = ["config", stem] if path.name == "named.pth" else [stem]
        return next((own for x in names if (own := folder / f"{x}.py").is_file()), None)
    return None


def set_aside(new_config: Path) -> None:
    """Moves any model that was trained in that config's folder into a run's folder of its own."""
    if not checkpoints_in(folder := new_config.parent):
        return
    place = free_place(folder)
    config = config_behind(folder)
    _move_weights(folder, place)
    if config:
        shutil.copyfile(config, place / config.name)
        if config != new_config and folder.resolve() != Path.cwd():  # there, it is the user's own
            config.unlink()
    if (folder / VALIDATED).is_dir():
        (folder / VALIDATED).rename(place / VALIDATED)
    tell(f"The model that this folder held is now in {place}.")


def free_place(folder: Path) -> Path:
    """For what must make room in a folder."""
    return next(x for number in count(1) if not (x := folder / "earlier" / str(number)).exists())


def move_run(config: Path, place: Path) -> None:
    _move_weights(config.parent, place)
    config.replace(place / config.name)


def _move_weights(folder: Path, place: Path) -> None:
    place.mkdir(parents=True, exist_ok=True)
    if (folder / "labels").is_dir():
        shutil.copytree(folder / "labels", place / "labels", dirs_exist_ok=True)
    for path in checkpoints_in(folder) + [x for n in BESIDE_THEM if (x := folder / n).exists()]:
        path.replace(place / path.name)
