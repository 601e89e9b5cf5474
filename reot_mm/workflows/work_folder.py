"""Finds a trained model in the folder of a run or of an export."""

from pathlib import Path

from reot_mm.checks import some_of
from reot_mm.errors import BadValue
from reot_mm.runtime.recovery import latest_checkpoint

from .compare.runs import read_stored

# What compare and export also write.
NOT_CONFIGS = ("planned.", "stage.", "decoder.", "parts_", "predict.", "mmcv_operators.")


def files_of_run(folder: Path, checkpoint: Path | None) -> tuple[Path, Path]:
    """Its config, and the weights that it was scored by or else the last ones."""
    configs = [path for path in folder.glob("*.py") if not path.name.startswith(NOT_CONFIGS)]
    config = _only(configs, "config", folder)
    best = (read_stored(folder / "result.json", "scores") or {}).get("weights", "last")
    found = checkpoint or (latest_checkpoint(folder) if best == "last" else folder / best)
    return config, Path(found or _only(list(folder.glob("*.pth")), "checkpoint", folder))


def _only(paths: list[Path], what: str, folder: Path) -> Path:
    if len(paths) != 1:
        held = f"several: {some_of(sorted(path.name for path in paths))}" if paths else "none"
        raise BadValue(
            f"{folder} needs one {what}, and has {held}. Name the config and checkpoint."
        )
    return paths[0]
