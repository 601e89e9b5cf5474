"""A run's folder holds one model: its config, and the weights that this config has made."""

import re
import shutil
from itertools import count
from pathlib import Path

from reot_mm.checks import tell
from reot_mm.errors import FileFault

from .checkpoints import read_checkpoint

CHECKPOINTS = ("epoch_*.pth", "iter_*.pth", "best_*.pth", "named.pth")
BESIDE_THEM = ("last_checkpoint", "data.json", "thresholds", "result.json")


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
    if not (checkpoints := checkpoints_in(folder := new_config.parent)):
        return
    place = next(x for number in count(1) if not (x := folder / "earlier" / str(number)).exists())
    place.mkdir(parents=True)
    if config := config_behind(folder):
        shutil.copyfile(config, place / config.name)
        if config != new_config and folder.resolve() != Path.cwd():  # there, it is the user's own
            config.unlink()
    if (folder / "labels").is_dir():
        shutil.copytree(folder / "labels", place / "labels")
    for path in checkpoints + [x for name in BESIDE_THEM if (x := folder / name).exists()]:
        path.rename(place / path.name)
    tell(f"The model that this folder held is now in {place}.")
