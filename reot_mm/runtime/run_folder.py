"""A run's folder holds one model: its config, and the weights that this config has made."""

import shutil
from itertools import count
from pathlib import Path

from reot_mm.checks import tell

OF_A_MODEL = ("*.pth", "last_checkpoint", "data.json", "thresholds", "result.json")


def set_aside(config: Path) -> None:
    """Moves the model that was trained beside ``config`` into a run's folder of its own."""
    folder = config.parent
    place = next(x for number in count(1) if not (x := folder / "earlier" / str(number)).exists())
    place.mkdir(parents=True)
    shutil.copyfile(config, place / config.name)
    if (folder / "labels").is_dir():
        shutil.copytree(folder / "labels", place / "labels")
    for path in [path for pattern in OF_A_MODEL for path in folder.glob(pattern)]:
        path.rename(place / path.name)
    tell(f"The model that this folder held is now in {place}.")
