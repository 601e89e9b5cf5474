"""Builds a Runner's data loaders: checked, and on a resume without the batches that are done."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mmengine import fileio
from mmengine.config import Config
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from reot_mm.data.annotation_fields import TEXT
from reot_mm.data.annotation_file import AnnotationFile, read_json
from reot_mm.data.image_loading import guard_loading
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue

from .config_parts import in_data_root, type_name

# What MMDetection's COCO and LVIS datasets read without asking whether it is there.
ANNOTATION_FIELDS = ("coco_url", "file_name", "height", "width", "area", "bbox", "category_id")


def take_over_loaders(runner: Runner, resumed: dict[str, Any] | None) -> None:
    """``resumed`` is the ``meta`` of the checkpoint that training goes on from."""
    stock, cfg = runner.build_dataloader, runner.cfg

    def build(settings: Any, *arguments: Any, **named: Any) -> DataLoader:
        if not isinstance(settings, dict):
            return stock(settings, *arguments, **named)
        for dataset in source_datasets(settings["dataset"]):
            if isinstance(dataset, dict) and type_name(dataset) == "CocoDataset":
                _check_coco_dataset(dataset)
            if isinstance(dataset, dict) and type_name(dataset) == "BaseDataset":
                _check_listed_classes(dataset)
        try:
            loader = stock(settings, *arguments, **named)
        except KeyError as error:
            if (field := str(error).strip("'")) not in ANNOTATION_FIELDS:
                raise
            sources = source_datasets(settings["dataset"])
            files = " or ".join(str(each.get("ann_file")) for each in sources)
            raise BadValue(
                f"An entry of {files} has no `{field}`, which {type_name(sources[0])} needs. Add "
                "it, or use AnnotatedImages, as `reot init` does."
            ) from None
        guard_loading(loader.dataset)
        if settings.get("drop_last") and not len(loader):
            raise BadValue(
                f"{len(loader.dataset)} samples fill no batch of {settings.get('batch_size')}, and "
                "drop_last drops the rest. Lower batch_size."
            )
        if not (resumed and settings == cfg.train_dataloader):
            return loader
        loop = cfg.train_cfg
        if "max_iters" in loop and not loop.get("fast_forward_on_resume"):
            return _without_first(loader, resumed["iter"], placeholders=True)
        done = resumed["iter"] - resumed["epoch"] * len(loader)
        within_epoch = "max_epochs" in loop and saves_by_iteration(cfg) and 0 < done <= len(loader)
        return _without_first(loader, done, placeholders=False) if within_epoch else loader

    runner.build_dataloader = build


def saves_by_iteration(cfg: Config) -> bool:
    saving = (cfg.get("default_hooks") or {}).get("checkpoint") or {}
    return not saving.get("by_epoch", True) or Path(cfg.get("load_from") or "").name.startswith(
        "iter_"
    )


def _check_coco_dataset(dataset: dict[str, Any]) -> None:
    """MMDetection's reader drops a class that it cannot find, and takes "0" for true."""
    classes = (dataset.get("metainfo") or {}).get("classes")
    path = in_data_root(dataset, dataset["ann_file"])
    if not (classes and path.is_file()):  # COCO's own files are large, and known to be sound
        return
    file = AnnotationFile(str(path), keep_masks=False)
    file.check_spelling(
        fileio.list_from_file(classes) if isinstance(classes, str) else classes, True
    )
    for entry in (*file.images.values(), *file.annotations):
        if TEXT in entry:
            raise BadValue(
                f"{path} has `{entry[TEXT]}` as text, which CocoDataset misreads. Write numbers, "
                "or use AnnotatedImages, as `reot init` does."
            )


def _check_listed_classes(dataset: dict[str, Any]) -> None:
    """The file's labels number its own classes, and MMEngine would prefer the config's."""
    classes = (dataset.get("metainfo") or {}).get("classes")
    path = in_data_root(dataset, dataset.get("ann_file") or "")
    if not (classes and path.suffix == ".json" and path.is_file()):
        return
    classes = fileio.list_from_file(classes) if isinstance(classes, str) else list(classes)
    if (read_json(str(path)).get("metainfo") or {}).get("classes") not in (None, classes):
        raise BadValue(
            f"{path} has other classes than the config. Use the config that `reot init` wrote "
            "with that file, or the one in the run's folder."
        )


class SkippedBatches:
    """A batch sampler without its first batches.

    An iteration loop counts them off by itself, so it gets empty ones, which cost no loading.
    """

    def __init__(self, batches: Any, skipped: int, placeholders: bool) -> None:
        self.batches, self.left, self.placeholders = batches, skipped, placeholders
        self.sampler = getattr(batches, "sampler", None)  # mmengine sets its epoch

    def __iter__(self) -> Iterator[list[int]]:
        for batch in self.batches:
            self.left -= 1
            if self.left < 0 or self.placeholders:
                yield batch if self.left < 0 else []

    def __len__(self) -> int:
        return len(self.batches)


def _collate_any(collate: Callable, samples: list[Any]) -> Any:
    return collate(samples) if samples else {}


def _without_first(loader: DataLoader, skipped: int, placeholders: bool) -> DataLoader:
    kept = ("num_workers", "pin_memory", "worker_init_fn", "prefetch_factor", "persistent_workers")
    return DataLoader(
        loader.dataset,
        batch_sampler=SkippedBatches(loader.batch_sampler, skipped, placeholders),
        collate_fn=partial(_collate_any, loader.collate_fn),
        **{name: getattr(loader, name) for name in kept},
    )
