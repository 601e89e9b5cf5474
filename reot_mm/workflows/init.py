"""Writes the config that trains a base on surveyed data."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device

from reot_mm.checks import some_of
from reot_mm.data.origin import origin_file, origin_text
from reot_mm.data.scan import scan_for_training
from reot_mm.data.splits import Splits
from reot_mm.data.survey import Survey, existing
from reot_mm.data.text import class_name, loosely
from reot_mm.errors import BadValue
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.config_parts import as_list, type_name
from reot_mm.runtime.config_source import Code, changes, config_source
from reot_mm.runtime.configs import (
    LOADERS,
    SHIPPED,
    find_config,
    is_pure_python,
    load_base,
    portable_bases,
    with_test_set,
)
from reot_mm.runtime.record import Input
from reot_mm.tasks import FAMILIES, family_of
from reot_mm.tasks.cost import duration
from reot_mm.tasks.image_recipes import use_decoder
from reot_mm.tasks.recipe import Recipe, RecipeOptions
from reot_mm.tasks.weights import published_weights

from .methods import with_method
from .work_folder import checkpoint_of_run

CLASSES_INLINE = 200  # mmengine takes seconds to format a longer list
# An import statement would make it another kind of config.
ON_GPU = Code("__import__('torch').cuda.is_available()")
GPU_WORKERS = 4


def _load_ahead_on_a_gpu(cfg: Config) -> None:
    """Chosen as the config is read, so that it can be written on one machine for another."""
    for loader in filter(None, map(cfg.get, LOADERS)):
        workers = Code(f"{GPU_WORKERS} if on_gpu else {loader.get('num_workers', 0)}")
        loader.update(num_workers=workers, pin_memory=Code("on_gpu"))


def with_weights(options: RecipeOptions) -> RecipeOptions:
    """With the checkpoint that ``weights`` names, and its model's family, recipe and tiles."""
    if not (weights := options.weights):
        return options
    if weights == "published":
        weights = published_weights(options.base)
    elif "://" not in weights:
        path = existing(Path(weights))
        weights = str(checkpoint_of_run(path) if path.is_dir() else path)
    options = replace(options, weights=weights, checkpoint=read_checkpoint(weights))
    cfg, known = options.earlier.config, options.earlier.input or Input()
    if options.base or not cfg:
        return replace(options, tile=options.tile or known.tile)
    recipe = family_of(cfg).recipe if type_name(cfg.model.get("neck")) == "LightPyramid" else None
    family = options.family or (recipe and recipe.name) or None
    backbone = cfg.model.get("backbone") or {}
    is_chosen = options.freeze or options.fine_tune or options.adapt or options.asks_for_names
    if not is_chosen and backbone.get("adapters"):
        options = replace(options, adapt=True)
    elif not is_chosen and "model_name" in backbone and not backbone.get("frozen"):
        options = replace(options, fine_tune=True)
    return replace(options, family=family, tile=options.tile or known.tile)


class ConfigWriter:
    """``files`` are the config; what it was written from; the labels, if converted or split; the
    sides of a hold-out; a long list of classes; and the starting weights, if they had to change.
    """

    def __init__(self, survey: Survey, options: RecipeOptions, out: Path) -> None:
        self.survey, self.out, self.tile = survey, out, options.tile
        added = tuple(dict.fromkeys(map(class_name, options.add_class)))
        options = replace(options, add_class=added)
        self.files: dict[Path, str | bytes] = {}
        self.default = self._default_recipe(options)
        name = options.base or str(SHIPPED / "_base_" / self.default.starter())
        name = name if "::" in name else str(find_config(name).resolve())  # found from any folder
        if name == str(out.resolve()):
            raise BadValue(f"{out} would inherit from itself. Give another --out.")
        base = load_base(name)
        recipe = self._recipe_for(base, options)
        self._check(base, options)
        self.notes = self._add_classes(added := recipe.names.get("added", ()))
        # The toolkits' inferencers read the test set's pipeline.
        cfg = with_method(with_test_set(Config(base.to_dict())), recipe.default_method(base))
        for head, key in recipe.family.loss_sites(cfg):
            head[key].pop("class_counts", None)  # those of the base's own data
        self.notes += recipe.fit_model(cfg)
        if options.unlabelled:
            recipe.family.use_unlabelled(cfg, options.unlabelled)
            self.notes.append(
                f"Training uses the {recipe.pool_size:,} unlabelled images if they help."
            )
            if survey.groups:
                self.notes.append("Those have no group. Keep the scored groups out of that folder.")
        self.scan = scan_for_training(survey)
        if value_range := (options.earlier.input or Input()).value_range:
            self.scan = replace(self.scan, value_range=value_range)  # type: ignore[arg-type]
        splits = Splits(survey, self.scan, out, options.earlier.seen or frozenset())
        datasets = splits.datasets(self.tile, added)
        self.notes, self.files = self.notes + splits.notes, splits.files
        if options.epochs:
            cfg.train_cfg.max_epochs = options.epochs
        for split, dataset in datasets.items():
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
            names = portable_bases(name)
            inherited = load_base(names).to_dict() if names else {}
            opening = (
                {"_base_": names[0] if len(names) == 1 else names} if names else {}
            ) | opening
            settings = changes(inherited, cfg.to_dict())
        body = config_source({key: settings[key] for key in settings if key not in opening})
        copied = survey.labels_in if splits.files else {}
        self.files[origin_file(out.resolve())] = origin_text(copied, Input.of(cfg)._asdict())
        self.files[out] = "\n".join([config_source(opening | self._metainfo()), body])

    def _add_classes(self, names: Sequence[str]) -> list[str]:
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
            if value and name not in (
                *family.recipe.takes,
                "base",
                "family",
                "epochs",
                "checkpoint",
                "earlier",
            ):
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
