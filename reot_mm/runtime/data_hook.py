"""Records what a run trains on, so that other data is never taken for it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import Runner

from reot_mm.data.counts import distinct_counts, photo_counts
from reot_mm.data.drafts import UNREVIEWED, unreviewed_warning
from reot_mm.data.manifest import Manifest
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue
from reot_mm.files import write_json

from .label_copies import write_run_config
from .record import Input, ModelRecord, amend
from .run_folder import set_aside

FORMAT = 1  # of data.json
PROBED = 200
NO_MEANING = ("init_cfg", "test_cfg", "train_cfg", "data_preprocessor", "_scope_", "source")


def data_record(runner: Runner) -> "DataRecordHook":
    return next(hook for hook in runner.hooks if isinstance(hook, DataRecordHook))


def caveats(runner: Runner, split: str) -> list[str]:
    """Of a split that has been scored."""
    hook = data_record(runner)
    return score_caveats(split, hook.seen.get(split, 0), hook.unreviewed.get(split, 0))


def score_caveats(split: str, seen: int, unreviewed: int) -> list[str]:
    sentences = [
        f"The model was trained on {seen:,} of the {split} samples, so the scores are too high."
    ] * bool(seen)
    return sentences + [unreviewed_warning(unreviewed)] * bool(unreviewed)


def _unreviewed_in(dataset: Any) -> int:
    infos = (
        map(dataset.get_data_info, range(len(dataset))) if hasattr(dataset, "get_data_info") else ()
    )
    return sum(info.get(UNREVIEWED, 0) for info in infos)


def _longest_side(dataset: Any) -> int:
    """Of some photos whose labels tell their size; 0 if none do."""
    sources = (each for each in source_datasets(dataset) if hasattr(each, "get_data_info"))
    infos = (x.get_data_info(i) for x in sources for i in range(0, len(x), 1 + len(x) // PROBED))
    return max(
        (int(info.get(key) or 0) for info in infos for key in ("width", "height")), default=0
    )


def _meaning(settings: Any) -> Any:
    """A model's settings, without those that say only how it starts or what it reports."""
    if isinstance(settings, dict):
        return {key: _meaning(x) for key, x in settings.items() if key not in NO_MEANING}
    if isinstance(settings, list | tuple):
        return list(map(_meaning, settings))
    return settings if isinstance(settings, int | float) else str(settings)


class DataRecordHook(Hook):
    """Only the first rank reads the images.

    Args:
        config: Where training saves ``settings``, once it is sure to start.
    """

    def __init__(self, config: Path | None, settings: dict[str, Any]) -> None:
        self.config, self.settings = config, settings
        # Of each scored split: the samples that it has trained on, and the labels of a model.
        self.seen: dict[str, int] = {}
        self.unreviewed: dict[str, int] = {}
        self._record = ModelRecord()  # of the weights that it starts from, and then of its own

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._record = ModelRecord.of(checkpoint)
        self.seen.clear()

    def before_train(self, runner: Runner) -> None:
        dataset = runner.train_dataloader.dataset
        manifest = Manifest.of(dataset) if runner.rank == 0 else None
        dist.broadcast_object_list(shared := [manifest.hash if manifest else None])
        if runner.iter:
            self._check_resume(runner, shared[0])
        elif runner.rank == 0 and self.config:
            set_aside(self.config)
        seen = self._record.seen or frozenset()
        self._record = ModelRecord(
            input=Input.of(runner.cfg),
            seen=seen | manifest.contents if manifest else seen or None,
            data_hash=shared[0],
            train_side=_longest_side(dataset) or None,
        )
        if manifest and any(each.outlines for each in manifest.samples):  # objects
            counts = {"train_counts": distinct_counts, "train_photos": photo_counts}
            self._record = replace(self._record, **{x: counts[x](dataset) for x in counts})  # type: ignore[arg-type]
        if runner.rank == 0 and self.config:
            write_run_config(self.config, self.settings)
        if manifest:
            contents = {"format": FORMAT, "train": manifest.to_dict()}
            write_json(Path(runner.work_dir, "data.json"), contents, indent=None)

    def _check_resume(self, runner: Runner, data_hash: str | None) -> None:
        record, cfg = self._record, runner.cfg
        changed = ["training images or labels"] * (record.data_hash not in (None, data_hash))
        changed += ["image size, tiles or value range"] * (
            record.input not in (None, Input.of(cfg))
        )
        if record.config and _meaning(record.config.model) != _meaning(cfg.model):
            changed.append("model's settings")
        if changed:
            raise BadValue(
                f"The {' and the '.join(changed)} have changed since {cfg.load_from} was saved, so "
                "that run cannot go on. Resume with the config in its folder; or, to start from "
                "its weights, give that folder to `reot init --weights`."
            )

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        known = ("input", "seen", "data_hash", "train_side", "train_counts", "train_photos")
        amend(
            checkpoint, **{x: own for x in known if (own := getattr(self._record, x)) is not None}
        )

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._tell(runner, "val")

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._tell(runner, "test")

    def _tell(self, runner: Runner, split: str) -> None:
        if runner.rank == 0 and self._record.seen and split not in self.seen:
            dataset = getattr(runner, f"{split}_dataloader").dataset
            manifest = Manifest.of(getattr(dataset, "scored_part", dataset))
            self.seen[split] = manifest.count_among(self._record.seen) if manifest else 0
        if runner.rank == 0 and split not in self.unreviewed:
            self.unreviewed[split] = _unreviewed_in(getattr(runner, f"{split}_dataloader").dataset)
        for sentence in caveats(runner, split):
            runner.logger.warning(f"Epoch({split}): {sentence}")
