"""Records what a run trains on, so that other data is never taken for it."""

from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import Runner

from reot_mm.data.manifest import Manifest, packed, unpacked
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue
from reot_mm.files import write_json

from .checkpoints import CHECKPOINT_FORMAT, our_entry
from .label_copies import write_run_config

FORMAT = 1  # of data.json
PROBED = 200


def trained_contents(meta: dict[str, Any]) -> set[str] | None:
    """The digests of all that a checkpoint was trained on; None if it has no such record."""
    record = our_entry(meta).get("data")
    return unpacked(record["contents"]) if record else None


def seen_in_training(runner: Runner) -> dict[str, int]:
    """Of each split that has been scored, the samples that the model was trained on."""
    return next(hook.seen for hook in runner.hooks if isinstance(hook, DataRecordHook))


def seen_warning(count: int, split: str) -> str:
    return f"The model was trained on {count:,} of the {split} samples, so the scores are too high."


def _longest_side(dataset: Any) -> int:
    """Of some photos whose labels tell their size; 0 if none do."""
    sources = (each for each in source_datasets(dataset) if hasattr(each, "get_data_info"))
    infos = (x.get_data_info(i) for x in sources for i in range(0, len(x), 1 + len(x) // PROBED))
    return max(
        (int(info.get(key) or 0) for info in infos for key in ("width", "height")), default=0
    )


class DataRecordHook(Hook):
    """Only the first rank reads the images.

    Args:
        config: Where training saves ``settings``, once it is sure to start.
    """

    def __init__(self, config: Path | None, settings: dict[str, Any]) -> None:
        self.config, self.settings = config, settings
        self.seen: dict[str, int] = {}
        self._hash: str | None = None
        self._trained: set[str] = set()
        self._side = 0

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        meta = checkpoint.get("meta", {})
        self._hash = our_entry(meta).get("data", {}).get("hash")
        self._trained |= trained_contents(meta) or set()
        self.seen.clear()

    def before_train(self, runner: Runner) -> None:
        manifest = Manifest.of(runner.train_dataloader.dataset) if runner.rank == 0 else None
        dist.broadcast_object_list(shared := [manifest.hash if manifest else None])
        if runner.iter and self._hash not in (None, shared[0]):
            raise BadValue(
                f"The training images or labels have changed since {runner.cfg.load_from} was "
                "saved, so that run cannot go on. Train into another --work-dir; to start from "
                "these weights, add --cfg-options load_from=CHECKPOINT."
            )
        self._hash, self._side = shared[0], _longest_side(runner.train_dataloader.dataset)
        if runner.rank == 0 and self.config:
            write_run_config(self.config, self.settings)
        if manifest:
            self._trained |= manifest.contents  # beside what its first weights have seen
            contents = {"format": FORMAT, "train": manifest.to_dict()}
            write_json(Path(runner.work_dir, "data.json"), contents, indent=None)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self._hash:
            entry = checkpoint["meta"].setdefault("reot", {"format": CHECKPOINT_FORMAT})
            entry["data"] = {"hash": self._hash, "contents": packed(self._trained)}
            entry |= {"train_side": self._side} if self._side else {}

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._tell(runner, "val")

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._tell(runner, "test")

    def _tell(self, runner: Runner, split: str) -> None:
        if runner.rank == 0 and self._trained and split not in self.seen:
            dataset = getattr(runner, f"{split}_dataloader").dataset
            manifest = Manifest.of(getattr(dataset, "scored_part", dataset))
            self.seen[split] = manifest.count_among(self._trained) if manifest else 0
        if count := self.seen.get(split):
            runner.logger.warning(f"Epoch({split}): {seen_warning(count, split)}")
