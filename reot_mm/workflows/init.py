"""Writes the config that trains a base on surveyed data."""

import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device

from reot_mm.checks import some_of
from reot_mm.data.folders import SIGNATURE
from reot_mm.data.holdout import earlier_sides, held_out_images, sides_file, sides_text
from reot_mm.data.image_loading import LoadImage
from reot_mm.data.parts import part_of
from reot_mm.data.scan import scan_for_training
from reot_mm.data.survey import Survey
from reot_mm.data.text import class_name, loosely
from reot_mm.data.training_tiles import tiled
from reot_mm.errors import BadValue
from reot_mm.runtime.config_parts import as_list
from reot_mm.runtime.config_source import Code, changes, config_source
from reot_mm.runtime.configs import (
    LOADERS,
    SHIPPED,
    find_config,
    is_pure_python,
    load_base,
    with_test_set,
)
from reot_mm.tasks import FAMILIES, family_of
from reot_mm.tasks.cost import duration
from reot_mm.tasks.image_recipes import use_decoder
from reot_mm.tasks.recipe import Recipe, RecipeOptions

from .methods import with_method

CLASSES_INLINE = 200  # mmengine takes seconds to format a longer list
# An import statement would make it another kind of config.
ON_GPU = Code("__import__('torch').cuda.is_available()")
GPU_WORKERS = 4


def _load_ahead_on_a_gpu(cfg: Config) -> None:
    """Chosen as the config is read, so that it can be written on one machine for another."""
    for loader in filter(None, map(cfg.get, LOADERS)):
        workers = Code(f"{GPU_WORKERS} if on_gpu else {loader.get('num_workers', 0)}")
        loader.update(num_workers=workers, pin_memory=Code("on_gpu"))


class ConfigWriter:
    """``files`` are the config; the labels, if converted or split; the sides of a hold-out; a
    long list of classes; and the starting weights, if their classes have changed.
    """

    def __init__(self, survey: Survey, options: RecipeOptions, out: Path) -> None:
        self.survey, self.out, self.tile = survey, out, options.tile
        options = replace(
            options, add_class=tuple(dict.fromkeys(map(class_name, options.add_class)))
        )
        self.added = options.add_class
        self.files: dict[Path, str | bytes] = {}
        self.notes = self._add_classes(options.add_class)
        self.default = self._default_recipe(options)
        name = options.base or str(SHIPPED / "_base_" / self.default.starter())
        name = name if "::" in name else str(find_config(name).resolve())  # found from any folder
        if name == str(out.resolve()):
            raise BadValue(f"{out} would inherit from itself. Give another --out.")
        base = load_base(name)
        recipe = self._recipe_for(base, options)
        self._check(base, options)
        # The toolkits' inferencers read the test set's pipeline.
        cfg = with_method(with_test_set(Config(base.to_dict())), recipe.default_method(base))
        for head, key in recipe.family.loss_sites(cfg):
            head[key].pop("class_counts", None)  # those of the base's own data
        self.notes += recipe.fit_model(cfg)
        self.scan = scan_for_training(survey)
        if options.epochs:
            cfg.train_cfg.max_epochs = options.epochs
        for split, dataset in self._datasets().items():
            if cfg.get(f"{split}_dataloader"):
                recipe.fit_split(cfg, split, dataset)
        self.notes += use_decoder(cfg, survey, self.scan)
        if not options.base:
            _load_ahead_on_a_gpu(cfg)
        if get_device() == "cpu" and (work := recipe.work(cfg)):
            self.notes.append(f"On this machine, the first run will take {duration(work)}.")
        if recipe.start:
            self._write_start(cfg, recipe.start)
        has_namer = recipe.family.naming and recipe.family.naming.detach(cfg)[1]
        self.finder = cfg.load_from if options.weights and has_namer else None

        imports = as_list((base.get("custom_imports") or {}).get("imports"))
        opening: dict[str, Any] = {
            "custom_imports": {"imports": list(dict.fromkeys([*imports, "reot_mm"]))}
        }
        opening |= {"tile": self.tile} if self.tile else {}
        opening |= {} if options.base else {"on_gpu": ON_GPU}
        if is_pure_python(name):  # no config of the usual kind can inherit from it
            settings = cfg.to_dict()
        else:
            opening, settings = {"_base_": name} | opening, changes(base.to_dict(), cfg.to_dict())
        body = config_source({key: settings[key] for key in settings if key not in opening})
        self.files[out] = "\n".join([config_source(opening | self._metainfo()), body])

    def _add_classes(self, names: tuple[str, ...]) -> list[str]:
        classes = self.survey.classes
        spelt = {loosely(name): name for name in classes}
        for name in names:
            if not any(map(str.isalpha, name)):
                raise BadValue(f"--add-class needs a name that describes the class, got {name!r}.")
            if spelt.setdefault(loosely(name), name) != name:
                raise BadValue(f"--add-class {name!r} is {spelt[loosely(name)]!r}. Spell it so.")
        classes += [name for name in names if name not in classes]
        by_name = [name for name in names if not self.survey.counts()[name]]
        return [f"Known by name alone: {some_of(by_name)}."] if by_name else []

    def _write_start(self, cfg: Config, checkpoint: dict[str, Any]) -> None:
        path = self.out.resolve().with_suffix(".start.pth")
        if path == Path(cfg.load_from).resolve():
            raise BadValue(f"{self.out} would be written over {path}. Give another --out.")
        torch.save(checkpoint, contents := io.BytesIO())
        cfg.load_from, self.files[path] = str(path), contents.getvalue()

    def _default_recipe(self, options: RecipeOptions) -> Recipe:
        recipes = (x.recipe(x, self.survey, options) for x in FAMILIES if x.recipe)
        fitting = (x for x in recipes if x.unit == self.survey.unit)
        chosen = next((x for x in fitting if options.family in (None, x.name)), None)
        if chosen is None or (options.family and options.base):
            raise BadValue(f"--family {options.family} is for objects, without --base. Drop it.")
        return chosen

    def _recipe_for(self, base: Config, options: RecipeOptions) -> Recipe:
        family = family_of(base)
        if family.recipe is None or family.recipe.unit != self.survey.unit:
            raise BadValue(
                f"This data labels {self.survey.unit}, and the base is {family.title}. Give a base "
                f"such as {self.default.family.title}."
            )
        for name, value in vars(options).items():
            if value and name not in (*family.recipe.takes, "base", "family", "epochs"):
                family.refuse(f"--{name.replace('_', '-')}")
        return family.recipe(family, self.survey, options)

    def _check(self, base: Config, options: RecipeOptions) -> None:
        if not (base.get("train_dataloader") and base.get("val_dataloader")):
            raise BadValue(
                "The base needs a train_dataloader and a val_dataloader. Use a whole config."
            )
        if options.base and (options.epochs or options.image_size):
            raise BadValue(
                "--base brings its own schedule and image size. Change them in the config."
            )
        if options.freeze + options.fine_tune + options.adapt > 1:
            raise BadValue("--freeze, --fine-tune and --adapt are three recipes. Give one.")
        if options.adapt and options.base:
            raise BadValue("--adapt is a recipe of its own. Leave out --base.")
        if options.base and options.freeze and not options.backbone:
            raise BadValue("--freeze is for a timm backbone. Add --backbone.")
        if namesakes := self.survey.namesakes():
            raise BadValue(f"{namesakes[0]}, or they count as two classes.")
        for name, split in self.survey.splits.items():
            if not any(split.counts.values()):
                fault = next((each for each in self.survey.faults if str(split.path) in each), "")
                raise BadValue(f"The {name} split has no usable labels. {fault or split.path}")

    def _datasets(self) -> dict[str, dict[str, Any]]:
        self._leave_out_unusable()
        if len(self.survey.splits) == 1:
            self._hold_out()
        elif self.survey.source.copies != "keep":
            self._leave_out_copies()
        if untrained := [x for x in self.survey.missing()["train"] if x not in self.added]:
            self.notes.append(f"No training samples, so never learnt: {some_of(untrained)}.")
        if self.tile:
            self._cut_into_tiles(self.tile)
        found = {name: dict(split.dataset) for name, split in self.survey.splits.items()}
        for name, dataset in found.items():
            if isinstance(contents := dataset.get("ann_file"), dict):
                path = self.out.resolve().with_suffix(f".{name}.json")
                if any(path == split.path.resolve() for split in self.survey.splits.values()):
                    raise BadValue(f"{self.out} would be written over {path}. Give another --out.")
                self.files[path] = json.dumps({"info": {"description": SIGNATURE}} | contents)
                dataset["ann_file"] = str(path)
        if self.files:
            self.notes.append(
                "The config reads a copy of your labels. After editing them, run this again."
            )
        if "val" not in found:
            self.notes.append("Found no validation set, so the test set is scored in its place.")
        scored = found.get("val") or found["test"]
        return {"train": found["train"], "val": scored, "test": found.get("test", scored)}

    def _cut_into_tiles(self, side: int) -> None:
        """After the split, so that all tiles of a photo are on one side."""
        folder, load = self.out.resolve().with_suffix(".tiles"), LoadImage(self.scan.value_range)
        splits = self.survey.splits
        splits |= {name: tiled(split, side, folder, load) for name, split in splits.items()}
        count = sum(len(split.dataset["ann_file"]["images"]) for split in splits.values())
        self.notes.append(f"Cut the photos into {count:,} tiles, in {folder.name}.")

    def _leave_out(self, name: str, images: set[str], why: str) -> None:
        split = self.survey.splits[name]
        self.survey.splits[name] = part_of(split, split.images.keys() - images, self.survey.classes)
        if not self.survey.splits[name].counts:
            raise BadValue(f"No labels are left in the {name} split, since its images {why}")
        self.notes.append(f"Left out of {name}: {len(images):,} images that {why}")

    def _leave_out_unusable(self) -> None:
        for name, split in self.survey.splits.items():
            if unusable := split.images.keys() & self.scan.unusable:
                self._leave_out(name, unusable, f"cannot be read, such as {min(unusable)}.")

    def _leave_out_copies(self) -> None:
        copies = {path for paths in self.survey.copies.values() for path in paths}
        if copies := copies - self.scan.unusable:
            why = f"are copies of scored images, such as {min(copies)}. --copies decides that."
            self._leave_out("train", copies, why)

    def _hold_out(self) -> None:
        whole, config = self.survey.splits["train"], self.out.resolve()
        if not whole.images:
            raise BadValue("Every molecule is in training. Give --split-column some val rows.")
        earlier = earlier_sides(config, whole)
        held = held_out_images(whole, self.scan, earlier)
        train, val = (
            part_of(whole, side, self.survey.classes) for side in (whole.images.keys() - held, held)
        )
        if not (train.counts and val.counts):
            raise BadValue(self._why_no_hold_out(bool(earlier)))
        self.files[sides_file(config)] = sides_text(earlier, whole, self.scan, held)
        self.survey.splits = {"train": train, "val": val}
        self.notes.append(
            f"Found no validation set, so {len(val.images):,} of "
            f"{len(val.images) + len(train.images):,} images are held out."
        )
        if unscored := [name for name in self.survey.missing()["val"] if train.counts[name]]:
            self.notes.append(
                f"On too few images, so trained on and not scored: {some_of(unscored)}."
            )

    def _why_no_hold_out(self, has_earlier: bool) -> str:
        images = self.survey.splits["train"].images
        if has_earlier:
            return (
                "Each image keeps the side that it had before, which leaves one side without "
                "labels. Give another --out, or --val."
            )
        pictures = len({self.scan.groups[path] for path in images})
        copies = (
            f" Without their copies, the {len(images):,} images are {pictures:,}: see --copies."
        )
        return (
            "No image can be held out, since each is the only one of some class, which training "
            f"would lose. Add images, or give --val.{copies * (pictures < len(images))}"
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
