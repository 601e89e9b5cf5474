"""Writes the config that trains a base on surveyed data."""

from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

from mmengine.config import Config

from reot_mm.engine.configs import SHIPPED, find_config, load_base
from reot_mm.engine.methods import recipe_settings

from .backbone import DEFAULT_BACKBONE, backbone_settings
from .images import typical_side
from .source_text import Code, assignment
from .survey import Survey

CLASSES_INLINE = 200  # mmengine takes seconds to format a longer list
HELD_OUT_PARTS = 5
KEPT_WRAPPERS = ("RepeatDataset", "ClassBalancedDataset")  # they are part of a base's recipe


@dataclass(frozen=True)
class Choices:
    """The flags of ``reot init``."""

    base: str | None = None
    backbone: str | None = None
    freeze: bool = False
    epochs: int | None = None
    image_size: int | None = None


class Draft:
    """``files`` are the config, and its list of classes if that is too long to stand in it."""

    def __init__(self, survey: Survey, choices: Choices, out: Path) -> None:
        self.survey, self.choices = survey, choices
        self.notes: list[str] = []
        self.files: dict[Path, str] = {}
        base = choices.base or str(SHIPPED / _starter(survey))
        base = base if "::" in base else str(find_config(base).resolve())
        if base == str(out.resolve()):
            raise ValueError(f"{out} would inherit from itself. Give another --out.")
        self.base = load_base(base)
        self._check_choices()
        imports = (self.base.get("custom_imports") or {}).get("imports") or []
        imports = [imports] if isinstance(imports, str) else imports
        self.lines = [assignment("_base_", base)]
        self._set("custom_imports", {"imports": list(dict.fromkeys([*imports, "reot_mm"]))})
        self.side = choices.image_size
        if survey.kind != "smiles":
            self._name_classes(out)
        self._write_model()
        self._write_data()
        self.files[out] = "\n".join(self.lines) + "\n"

    def _set(self, name: str, value: Any) -> None:
        self.lines.append(assignment(name, value))

    def _check_choices(self) -> None:
        survey, choices, model = self.survey, self.choices, self.base.get("model") or {}
        if survey.is_detection:
            fits, wanted = (
                "bbox_head" in (model.get("roi_head") or {}),
                "Faster, Mask or Cascade R-CNN",
            )
        else:
            wanted = "MoleculeClassifier" if survey.kind == "smiles" else "ImageClassifier"
            fits = wanted in str(model.get("type"))
        if not fits:
            raise ValueError(
                f"This data needs a base whose model is {wanted}, got {model.get('type')}."
            )
        self.with_masks = bool(survey.is_detection and model["roi_head"].get("mask_head"))
        if self.with_masks and not survey.has_masks:
            raise ValueError(
                "The base predicts masks, and the data has only boxes. Use Faster R-CNN."
            )
        if not (self.base.get("train_dataloader") and self.base.get("val_dataloader")):
            raise ValueError(
                "The base needs a train_dataloader and a val_dataloader. Use a whole config."
            )
        if choices.base and (choices.epochs or choices.image_size):
            raise ValueError(
                "--base brings its own schedule and image size. Change them in the config."
            )
        if choices.base and choices.freeze and not choices.backbone:
            raise ValueError("--freeze is for a timm backbone. Add --backbone.")
        if survey.kind == "smiles" and (choices.backbone or choices.freeze or choices.image_size):
            raise ValueError(
                "--backbone, --freeze and --image-size are for images. Leave them out."
            )
        for name, split in survey.splits.items():
            if not any(split.counts.values()):
                raise ValueError(
                    f"The {name} split of {split.path} has no labels. See `reot inspect`."
                )

    def _name_classes(self, out: Path) -> None:
        classes: Any = self.survey.classes
        # A dumped config is read again, and {{...}} in it would be filled in.
        if len(classes) > CLASSES_INLINE or any("{{" in name for name in classes):
            if odd := [name for name in classes if "\n" in name or "\r" in name]:
                raise ValueError(f"The class {odd[0]!r} has a line break in its name. Rename it.")
            listed = out.resolve().with_suffix(".classes.txt")
            self.files[listed] = "".join(f"{name}\n" for name in classes)
            classes = str(listed)
        self.lines.append("")
        self._set("metainfo", {"classes": classes})

    def _write_model(self) -> None:
        survey, choices, count = self.survey, self.choices, len(self.survey.classes)
        model: dict[str, Any] = {}
        preprocessor: dict[str, Any] = {}
        if survey.kind != "smiles" and (choices.backbone or not choices.base):
            name = choices.backbone or DEFAULT_BACKBONE
            model, preprocessor, fixed = backbone_settings(
                name, survey.is_detection, choices.freeze
            )
            if fixed and self.side not in (None, fixed):
                raise ValueError(f"{name} takes only {fixed} pixels. Leave out --image-size.")
            self.side = self.side or fixed
        self.lines.append("")
        if survey.is_detection:
            model |= {"data_preprocessor": preprocessor} if preprocessor else {}
            model |= self._detector_heads(count)
        elif survey.kind == "smiles":
            tasks = survey.splits["train"].dataset["label_columns"]
            model["head"] = {
                "num_tasks": len(tasks),
                "loss": _reot_over(self.base.model.head.get("loss")),
            }
        else:
            loss = _reot_over(self.base.model.head.get("loss"))
            model["head"] = model.get("head", {}) | {"num_classes": count, "loss": loss}
            if "num_classes" in self.base.get("data_preprocessor", {}):
                preprocessor["num_classes"] = count
            if preprocessor:
                self._set("data_preprocessor", preprocessor)
        if model:
            self._set("model", model)
        if choices.epochs:
            self._set("train_cfg", {"max_epochs": choices.epochs})

    def _detector_heads(self, count: int) -> dict[str, Any]:
        heads: dict[str, Any] = {}
        for key in ("bbox_head", "mask_head"):
            base = self.base.model.roi_head.get(key)
            for stage, head in enumerate(base if isinstance(base, list) else filter(None, [base])):
                settings: dict[str, Any] = {"num_classes": count}
                if key == "bbox_head":
                    settings["loss_cls"] = _reot_over(head.get("loss_cls"))
                if not isinstance(base, list):
                    heads[key] = settings
                    continue
                # A dict cannot override a list, so a cascade's heads are changed in place.
                place = f"_base_.model.roi_head.{key}[{stage}]"
                self._set(f"{place}.num_classes", count)
                if settings.get("loss_cls", {}).pop("_delete_", False):
                    self._set(f"{place}.loss_cls", settings["loss_cls"])
        return {"roi_head": heads} if heads else {}

    def _write_data(self) -> None:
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
        if scored := found.get("val") or found.get("test"):
            return {"train": found["train"], "val": scored, "test": found.get("test", scored)}
        if self.survey.is_detection:
            raise ValueError(
                "Found no validation file beside the training one. Name it with --val."
            )
        self.notes.append("Found no validation set, so every fifth image of a class is held out.")
        part = {"type": "StratifiedPart", "part": HELD_OUT_PARTS - 1, "parts": HELD_OUT_PARTS}
        held_out = part | {"dataset": found["train"]}
        return {"train": held_out | {"rest": True}, "val": held_out, "test": held_out}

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


def _reot_over(loss: dict[str, Any] | None) -> dict[str, Any]:
    """A base's own RE-OT settings stay; of another loss, only what is part of the recipe."""
    if not loss or "REOTLoss" in str(loss["type"]):
        return {"type": "REOTLoss"}
    return {"_delete_": True, "type": "REOTLoss"} | recipe_settings(loss)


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


def _starter(survey: Survey) -> str:
    if survey.kind == "smiles":
        return "_base_/gcn.py"
    if not survey.is_detection:
        return "_base_/starter_classifier.py"
    return f"_base_/starter_{'mask' if survey.has_masks else 'faster'}-rcnn.py"
