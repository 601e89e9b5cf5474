"""One training run, and its folder.

``WORK_DIR/runs/seedN-FINGERPRINT`` holds ``config.py``, the Runner's files, ``output.log`` and,
once the run has finished, ``result.json``. The name depends on the resolved config alone, so a
changed config never meets an old result, and a renamed one finds its own.
"""

import copy
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from mmengine.config import Config

from reot_mm import files
from reot_mm.metrics.logits import Logits
from reot_mm.runtime.configs import in_data_root

FORMAT = 1  # of result.json, resamples.json, mistakes.json and comparison.json
STOPPED = "Stopped: "  # starts the line of output.log that says why a run failed
# The contents of the files that these keys name are part of a run's identity.
FILE_KEYS = ("ann_file", "load_from", "checkpoint")


@dataclass(frozen=True)
class Run:
    arm: str  # the name of the config or loss that it stands for
    seed: int
    cfg: Config
    folder: Path
    files_checked: bool = True  # False in a folder whose name does not tell which file was which

    def result(self) -> dict[str, Any] | None:
        return read_stored(self.folder / "result.json", "scores")

    def resampled(self, split: str) -> dict[str, list[float | None]]:
        """Its metrics on resamples of the images."""
        return self._of_split("resamples.json", split)

    def mistakes(self, split: str) -> dict[str, Any]:
        """As ``metrics.mistakes`` describes them; empty for other metrics, and for older runs."""
        return self._of_split("mistakes.json", split)

    def logits(self, split: str) -> Logits | None:
        return Logits.read(logits_path(self.folder, split))

    def trainings(self) -> list["Run"]:
        """The run of each fold; without folds, this one."""
        folds = (self.result() or {}).get("folds")
        return [replace(self, folder=self.folder.with_name(x)) for x in folds] if folds else [self]

    def _of_split(self, name: str, split: str) -> dict[str, Any]:
        stored = read_stored(self.folder / name, "splits")
        return stored["splits"].get(split, {}) if stored else {}

    def checkpoint(self) -> Path | None:
        """The scored weights, if they are still there."""
        weights = (self.result() or {}).get("weights", "last")
        patterns = (
            ["epoch_*.pth", "iter_*.pth", "rebalanced.pth"] if weights == "last" else [weights]
        )
        found = (path for pattern in patterns for path in self.folder.glob(pattern))
        return max(found, key=lambda path: (len(path.name), path.name), default=None)


def logits_path(folder: Path, split: str) -> Path:
    return folder / f"logits-{split}.npz"


def read_stored(path: Path, section: str) -> dict[str, Any] | None:
    fix = "Delete the run's result.json, and it is scored again."
    return files.read_stored(path, section, FORMAT, fix)


def is_finished(result: dict[str, Any] | None, fixed_ap: bool) -> bool:
    """A run that was told to skip fixed AP is scored again when that is wanted."""
    return result is not None and not (fixed_ap and result.get("skipped_fixed_ap"))


def plan_run(arm: str, cfg: Config, seed: int, work_dir: Path) -> Run:
    cfg = copy.deepcopy(cfg)
    cfg.randomness = {**(cfg.get("randomness") or {}), "seed": seed}
    cfg.launcher, cfg.work_dir = "none", None
    settings = cfg.to_dict()
    digests = list(_file_digests(settings))

    def folder(*identity: Any) -> Path:
        text = json.dumps([settings, *identity], sort_keys=True, default=str)
        return work_dir / "runs" / f"seed{seed}-{hashlib.sha256(text.encode()).hexdigest()[:12]}"

    # Release 0.1.0 named a folder by the files' contents alone, whichever file held which.
    own, older = folder("by name", sorted(set(digests))), folder(sorted(d for _, d in digests))
    if older.exists() and not own.exists():
        return Run(arm, seed, cfg, older, files_checked=not digests)
    return Run(arm, seed, cfg, own)


def _file_digests(node: Any) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        for name in (node.get(key) for key in FILE_KEYS):
            if not isinstance(name, str):
                continue
            for path in {in_data_root(node, name), Path(name)}:
                if path.is_file():
                    yield (
                        str(path),
                        _digest(path.resolve(), path.stat().st_mtime_ns, path.stat().st_size),
                    )
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from _file_digests(child)


@cache
def _digest(path: Path, modified: int, size: int) -> str:
    """The time and size only renew the cache when the file changes."""
    return hashlib.sha256(path.read_bytes()).hexdigest()
