"""One training run, and its folder.

``WORK_DIR/runs/seedN-FINGERPRINT`` holds ``config.py``, the Runner's files, ``output.log`` and,
once the run has finished, ``result.json``. Each earlier stage, and each fold, is a run of its own.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmengine.config import Config

from reot_mm import files
from reot_mm.metrics.logits import Logits
from reot_mm.runtime.data_hook import score_caveats
from reot_mm.workflows.plan import Plan
from reot_mm.workflows.run_scores import RunScores

from .fingerprints import Fingerprints

FORMAT = 1  # of result.json, resamples.json, mistakes.json and comparison.json
PROGRESS = "progress.jsonl"
UNTRAINED = {"rebalance": "rebalanced.pth", "name": "named.pth"}  # by the action that writes it
STOPPED = "Stopped: "  # starts the line of output.log that says why a run failed


@dataclass(frozen=True)
class Run:
    method: str  # the name of its row: a config's, or a loss's
    seed: int
    plan: Plan
    folder: Path
    files_checked: bool = True  # False if it rests on a folder whose name does not cover the data

    @property
    def cfg(self) -> Config:
        """Of the finished model."""
        return self.plan.cfg

    def result(self) -> dict[str, Any] | None:
        return read_stored(self.folder / "result.json", "scores")

    def resampled(self, split: str) -> dict[str, list[float | None]]:
        """Its metrics on resamples of the images."""
        return self._of_split("resamples.json", split)

    def mistakes(self, split: str) -> dict[str, Any]:
        """As ``metrics.mistakes`` describes them; empty for other metrics, and for older runs."""
        return self._of_split("mistakes.json", split)

    def caveats(self, split: str) -> list[str]:
        counts = ((self.result() or {}).get(key, {}) for key in ("seen_in_training", "unreviewed"))
        return score_caveats("scored", *(each.get(split, 0) for each in counts))

    def scores(self, split: str) -> RunScores | None:
        if not ((result := self.result()) and split in result["scores"]):
            return None
        details = self.resampled(split), self.mistakes(split), result.get("classes", {})
        return RunScores(self.cfg, split, result["scores"][split], *details, self.caveats(split))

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
            ["epoch_*.pth", "iter_*.pth", *UNTRAINED.values()] if weights == "last" else [weights]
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


def plan_run(method: str, plan: Plan, seed: int, work_dir: Path, prints: Fingerprints) -> Run:
    names = [prints.current(plan, seed), *prints.released(plan, seed)]
    own, *older = (work_dir / "runs" / f"seed{seed}-{name}" for name in names)
    folder = next(filter(Path.exists, [own, *older]), own)
    earlier = plan.earlier()
    checked = not earlier or plan_run(method, earlier, seed, work_dir, prints).files_checked
    return Run(method, seed, plan, folder, checked and folder == own)
