"""Writes the config that trains a base on surveyed data."""

import json
from pathlib import Path
from typing import Any

from mmengine.config import Config

from reot_mm.checks import some_of
from reot_mm.data.survey import Survey
from reot_mm.errors import BadValue
from reot_mm.runtime.config_source import changes, config_source
from reot_mm.runtime.configs import (
    SHIPPED,
    as_list,
    find_config,
    is_pure_python,
    load_base,
    with_test_set,
)
from reot_mm.tasks import FAMILIES, task_of
from reot_mm.tasks.base import Choices

from .methods import with_method

CLASSES_INLINE = 200  # mmengine takes seconds to format a longer list


class Draft:
    """``files`` are the config; the labels, if converted or split; and a long list of classes."""

    def __init__(self, survey: Survey, choices: Choices, out: Path) -> None:
        self.survey, self.out = survey, out
        self.files: dict[Path, str] = {}
        fitting = [task for task in FAMILIES if task.unit == survey.unit]
        chosen = [task for task in fitting if choices.family in (None, task.family)]
        if not chosen or (choices.family and choices.base):
            raise BadValue(f"--family {choices.family} is for objects, without --base. Drop it.")
        self.task = chosen[0]
        name = choices.base or str(SHIPPED / "_base_" / self.task.starter(survey, choices))
        name = name if "::" in name else str(find_config(name).resolve())  # found from any folder
        if name == str(out.resolve()):
            raise BadValue(f"{out} would inherit from itself. Give another --out.")
        base = load_base(name)
        self._check(base, choices)
        # The toolkits' inferencers read the test set's pipeline.
        cfg = with_method(with_test_set(Config(base.to_dict())), task_of(base).default_method(base))
        self.task = task_of(cfg)
        for head, key in self.task.loss_sites(cfg):
            head[key].pop("class_counts", None)  # those of the base's own data
        self.notes = self.task.fit_model(cfg, survey, choices)
        if choices.epochs:
            cfg.train_cfg.max_epochs = choices.epochs
        for split, dataset in self._datasets().items():
            if cfg.get(f"{split}_dataloader"):
                self.task.fit_split(cfg, survey, split, dataset)

        imports = as_list((base.get("custom_imports") or {}).get("imports"))
        opening: dict[str, Any] = {
            "custom_imports": {"imports": list(dict.fromkeys([*imports, "reot_mm"]))}
        }
        if is_pure_python(name):  # no config of the usual kind can inherit from it
            settings = cfg.to_dict()
        else:
            opening, settings = {"_base_": name} | opening, changes(base.to_dict(), cfg.to_dict())
        body = config_source({key: settings[key] for key in settings if key not in opening})
        self.files[out] = "\n".join([config_source(opening | self._metainfo()), body])

    def _check(self, base: Config, choices: Choices) -> None:
        if task_of(base).unit != self.survey.unit:
            raise BadValue(
                f"This data labels {self.survey.unit}, and the base is {task_of(base).title}. Give "
                f"a base such as {self.task.title}."
            )
        if not (base.get("train_dataloader") and base.get("val_dataloader")):
            raise BadValue(
                "The base needs a train_dataloader and a val_dataloader. Use a whole config."
            )
        if choices.base and (choices.epochs or choices.image_size):
            raise BadValue(
                "--base brings its own schedule and image size. Change them in the config."
            )
        if choices.weights and not self.task.takes_weights:
            self.task.refuse("--weights")
        if choices.adapt and not self.task.has_adapters:
            self.task.refuse("--adapt")
        if choices.adapt and choices.base:
            raise BadValue("--adapt is a recipe of its own. Leave out --base.")
        if choices.base and choices.freeze and not choices.backbone:
            raise BadValue("--freeze is for a timm backbone. Add --backbone.")
        if namesakes := self.survey.namesakes():
            raise BadValue(f"{namesakes[0]}, or they count as two classes.")
        for name, split in self.survey.splits.items():
            if not any(split.counts.values()):
                fault = next((each for each in self.survey.faults if str(split.path) in each), "")
                raise BadValue(f"The {name} split has no usable labels. {fault or split.path}")

    def _datasets(self) -> dict[str, dict[str, Any]]:
        if len(self.survey.splits) == 1:
            self._hold_out()
        if untrained := self.survey.missing()["train"]:
            self.notes.append(f"No training samples, so never learnt: {some_of(untrained)}.")
        found = {name: dict(split.dataset) for name, split in self.survey.splits.items()}
        for name, dataset in found.items():
            if isinstance(contents := dataset.get("ann_file"), dict):
                path = self.out.resolve().with_suffix(f".{name}.json")
                if any(path == split.path.resolve() for split in self.survey.splits.values()):
                    raise BadValue(f"{self.out} would be written over {path}. Give another --out.")
                self.files[path], dataset["ann_file"] = json.dumps(contents), str(path)
        if self.files:
            self.notes.append(
                "The config reads a copy of your labels. After editing them, run this again."
            )
        if "val" not in found:
            self.notes.append("Found no validation set, so the test set is scored in its place.")
        scored = found.get("val") or found["test"]
        return {"train": found["train"], "val": scored, "test": found.get("test", scored)}

    def _hold_out(self) -> None:
        train, val = self.task.held_out(self.survey)
        if not val.counts:
            raise BadValue(
                "No class is on two different images, so none can be held out. Give --val."
            )
        self.survey.splits = {"train": train, "val": val}
        self.notes.append(
            f"Found no validation set, so {len(val.images):,} of "
            f"{len(val.images) + len(train.images):,} images are held out."
        )
        if unscored := [name for name in self.survey.missing()["val"] if train.counts[name]]:
            self.notes.append(
                f"On too few images, so trained on and not scored: {some_of(unscored)}."
            )

    def _metainfo(self) -> dict[str, Any]:
        classes: Any = self.survey.classes
        # mmengine reads a dumped config again, and would fill in a {{...}} in a name.
        if len(classes) > CLASSES_INLINE or any("{{" in name for name in classes):
            if odd := [name for name in classes if "\n" in name or "\r" in name]:
                raise BadValue(f"The class {odd[0]!r} has a line break in its name. Rename it.")
            listed = self.out.resolve().with_suffix(".classes.txt")
            self.files[listed] = "".join(f"{name}\n" for name in classes)
            classes = str(listed)
        return {"metainfo": {"classes": classes}}
