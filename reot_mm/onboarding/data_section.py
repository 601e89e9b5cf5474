"""The part of a written config that reads and scores the data."""

from itertools import groupby, takewhile
from typing import Any

from mmengine.config import Config

from .choices import Choices, predicts_masks
from .images import typical_side
from .source_text import Code, assignment
from .survey import Survey

HELD_OUT_PARTS = 5
KEPT_WRAPPERS = ("RepeatDataset", "ClassBalancedDataset")  # they are part of a base's recipe


class DataSection:
    """``lines`` are for the config, and ``notes`` for the user."""

    def __init__(self, survey: Survey, choices: Choices, base: Config, side: int | None) -> None:
        self.survey, self.choices, self.base, self.side = survey, choices, base, side
        self.with_masks = predicts_masks(base)
        self.lines: list[str] = []
        self.notes: list[str] = []
        self.training_images = sum(survey.counts().values())  # of a classifier
        self._write()

    def _set(self, name: str, value: Any) -> None:
        self.lines.append(assignment(name, value))

    def _write(self) -> None:
        datasets = self._datasets()
        self.lines.append("")
        if self.survey.kind != "smiles" and not self.choices.base:
            self._resize()
        loaders, evaluators = {}, {}
        for split, dataset in datasets.items():
            if base := self.base.get(f"{split}_dataloader"):
                # Where the base tests as it validates, one statement serves both.
                twin = "val" if split == "test" and base == self.base.val_dataloader else split
                loaders[f"{split}_dataloader"] = self._loader(twin, base, dataset)
            if self.survey.kind != "smiles" and (base := self.base.get(f"{split}_evaluator")):
                metric = self._metric(dataset)
                evaluators[f"{split}_evaluator"] = (
                    [metric] if isinstance(base, list) else {"_delete_": True} | metric
                )
        for _, group in groupby((loaders | evaluators).items(), key=lambda item: item[1]):
            names, values = zip(*group, strict=True)
            self._set(" = ".join(names), values[0])
        hooks: dict[str, Any] = {}
        if "QSchedulerHook" not in str(self.base.get("custom_hooks")):
            hooks["q_scheduler"] = {"type": "QSchedulerHook"}
        checkpoint = (self.base.get("default_hooks") or {}).get("checkpoint") or {}
        if checkpoint.get("save_best") and self.survey.kind != "smiles":
            key = f"{self.survey.kind}/bbox_AP" if self.survey.is_detection else "accuracy/balanced"
            hooks["checkpoint"] = {"save_best": key, "rule": "greater"}
        self._set("default_hooks", hooks)

    def _datasets(self) -> dict[str, dict[str, Any]]:
        found = {name: split.dataset for name, split in self.survey.splits.items()}
        if untrained := self.survey.missing()["train"]:
            self.notes.append(f"No training samples, so never learnt: {_some(untrained)}.")
        if "test" in found and "val" not in found:
            self.notes.append("Found no validation set, so the test set is scored in its place.")
        if scored := found.get("val") or found.get("test"):
            return {"train": found["train"], "val": scored, "test": found.get("test", scored)}
        if self.survey.kind == "smiles":
            raise ValueError("Every molecule is in training. Give --split-column some val rows.")
        if self.survey.is_detection:
            raise ValueError(
                "Found no validation file beside the training one. Name it with --val."
            )
        return self._held_out(found["train"])

    def _held_out(self, dataset: dict[str, Any]) -> dict[str, dict[str, Any]]:
        counts = self.survey.counts()
        if max(counts.values()) < 2:
            raise ValueError("No class has two images, so none can be held out. Give --val.")
        self.notes.append("Found no validation set, so every fifth image of a class is held out.")
        if single := [name for name, count in counts.items() if count == 1]:
            self.notes.append(f"One image, so trained on and not scored: {_some(single)}.")
        # The second of every five, so that a class of two is both trained on and scored.
        part = {"type": "StratifiedPart", "part": 1, "parts": HELD_OUT_PARTS, "dataset": dataset}
        self.training_images -= sum(len(range(1, n, HELD_OUT_PARTS)) for n in counts.values())
        return {"train": part | {"rest": True}, "val": part, "test": part}

    def _resize(self) -> None:
        """The starters' pipelines have their one size in the step named here."""
        if self.survey.is_detection:
            if not self.side:
                return
            size: Any = (self.side * 5 // 3, self.side)
        else:
            # Pretrained features need some enlargement, and more than twice adds little.
            size = self.side or min(224, max(64, (typical_side(self.survey) or 224) // 16 * 32))
            size = (size, size)
        self.lines += [
            "for loader in _base_.train_dataloader, _base_.val_dataloader, _base_.test_dataloader:",
            "    for step in loader.dataset.pipeline:",
            "        if 'scale' in step:",
            f"            step.scale = {size}",
            "del loader, step",
        ]

    def _loader(self, split: str, base: Config, dataset: dict[str, Any]) -> dict[str, Any]:
        if self.survey.kind == "smiles":
            return {"dataset": ({"_delete_": True} if "dataset" in base else {}) | dataset}
        pipeline, wrappers = _base_pipeline(base.dataset, f"_base_.{split}_dataloader.dataset")
        settings: dict[str, Any] = {"metainfo": Code("metainfo"), "pipeline": Code(pipeline)}
        if self.survey.is_detection:
            settings |= {"with_masks": self.with_masks} if split == "train" else {"test_mode": True}
        if "dataset" in dataset:
            dataset = dataset | {"dataset": dataset["dataset"] | settings}
        else:
            dataset = dataset | settings
        loader: dict[str, Any] = {"dataset": {"_delete_": True} | dataset}
        for _ in takewhile(KEPT_WRAPPERS.__contains__, wrappers):
            loader = {"dataset": loader}
        # BatchNorm cannot train on a last batch of one small image.
        if split == "train" and not self.survey.is_detection:
            batches, rest = divmod(self.training_images, base.get("batch_size", 1))
            loader |= {"drop_last": True} if batches and rest == 1 else {}
        return loader

    def _metric(self, dataset: dict[str, Any]) -> dict[str, Any]:
        if not self.survey.is_detection:
            return {"type": "LongTailAccuracy", "classwise": True}
        return {
            "type": "FastLVISMetric" if self.survey.kind == "lvis" else "FastCocoMetric",
            "ann_file": dataset["ann_file"],
            "metric": ["bbox", "segm"] if self.with_masks else ["bbox"],
            "classwise": True,
        }


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(repr, names[:5])) + more


def _base_pipeline(dataset: Any, place: str) -> tuple[str, list[str]]:
    """An expression for the pipeline inside a base's dataset, and the wrappers around that."""
    wrappers = []
    while "dataset" in dataset or "datasets" in dataset:
        if "pipeline" in dataset:
            raise ValueError(
                f"The base's {dataset['type']} has its own pipeline. Use another base."
            )
        wrappers.append(dataset["type"])
        place += ".dataset" if "dataset" in dataset else ".datasets[0]"
        dataset = dataset.get("dataset") or dataset["datasets"][0]
    if "LoadImageFromFile" in str(dataset["pipeline"]):
        return f"{place}.pipeline", wrappers
    return f"[dict(type='LoadImageFromFile'), *{place}.pipeline]", wrappers
