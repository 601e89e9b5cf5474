"""Starts a config from a trained model, whose classes are matched by name."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmengine import fileio
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import Runner
from mmengine.utils import get_installed_path
from torch import Tensor

from reot_mm.checks import some_of, tell
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue
from reot_mm.runtime.checkpoints import load_weights, stored_weights, unwrapped
from reot_mm.runtime.record import ModelRecord
from reot_mm.runtime.threshold_hook import carried_threshold

from .class_layers import ClassChange
from .recipe import Recipe

if TYPE_CHECKING:
    from .family import Family

FITTED_ANEW = ("namer.", "head.", "backbone.encoder.")


class ClassLayers:
    """Which weights of a config's model follow its classes."""

    def __init__(self, family: "Family", cfg: Config, classes: list[str]) -> None:
        self.classes, models = classes, []
        for more in (0, 1):
            sized = Config(copy.deepcopy(cfg.to_dict()))  # DETR's head edits its config
            sized = family.naming.detach(sized)[0] if family.naming else sized
            family.set_class_count(sized, len(classes) + more)
            sized.model.backbone.pop("adapters", None)  # a checkpoint has them merged in
            with DefaultScope.overwrite_default_scope(family.packages[0]):
                models.append(MODELS.build(sized.model))
        self.model, own, wider = models[0], *(each.state_dict() for each in models)
        self._shapes = {key: own[key].shape for key in own if own[key].shape != wider[key].shape}
        # By how much their first axis grows with each class.
        self._steps = {key: len(wider[key]) - len(own[key]) for key in self._shapes}

    @property
    def prefixes(self) -> tuple[str, ...]:
        losses = (name for name, _ in self.model.named_modules() if name.endswith(".loss_cls"))
        return tuple(f"{x}." for x in (*(key.rpartition(".")[0] for key in self._steps), *losses))

    def moved(self, weights: dict[str, Any], record: ModelRecord) -> dict[str, Any]:
        """A checkpoint with each class in its new place, and what still holds of its record."""
        change, kept = class_change(record, self.classes), {}
        for key, stored in weights.items():
            if key in self._steps and change.old != change.new:
                stored = change.moved(key, stored, self._shapes[key], self._steps[key])
            if isinstance(stored, Tensor):
                kept[key] = stored
        # A class that was listed, and had no photos, is as new as one that was not.
        new, anew = [None, *untaught_in(record)], self._steps.keys().isdisjoint(kept)
        moved = ModelRecord(
            self.classes,
            input=record.input,
            threshold=record.threshold,
            seen=record.seen,
            data_hash=record.data_hash,
            train_side=record.train_side,
            untaught=[x for x, source in enumerate(change.sources) if anew or source in new],
            started_from=record.started_from,
            config_text=record.config_text,
        )
        return {"meta": moved.as_meta(), "state_dict": kept}


def class_change(record: ModelRecord, classes: list[str]) -> ClassChange:
    return ClassChange(list(map(class_name, record.classes)), list(map(class_name, classes)))


def untaught_in(record: ModelRecord) -> list[int]:
    if record.untaught is not None:
        return list(record.untaught)
    return [label for label, count in enumerate(record.counts) if not count]


class ByNameHook(Hook):
    """Where ``load_from`` has as many classes in other places, each keeps its own weights."""

    priority = "HIGHEST"

    def __init__(self, family: "Family") -> None:
        self.family = family

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        loop, record = runner._train_loop, ModelRecord.of(checkpoint)
        if runner._resume or isinstance(loop, dict | None) or loop.iter:  # it is not about to start
            return
        if record.started_from:  # or mmengine would warn of the parts that are left out on purpose
            own = unwrapped(runner.model).state_dict()
            fitted = {key: own[key] for key in own if key.startswith(FITTED_ANEW)}
            checkpoint["state_dict"] = fitted | checkpoint["state_dict"]
        classes = list(getattr(loop.dataloader.dataset, "metainfo", {}).get("classes") or ())
        sources = class_change(record, classes).sources
        swapped = any(source not in (None, label) for label, source in enumerate(sources))
        if swapped and len(classes) == len(record.classes):
            layers = ClassLayers(self.family, runner.cfg, classes)
            moved = layers.moved(stored_weights(checkpoint), record)
            checkpoint.clear()
            checkpoint.update(moved)
            tell("load_from lists its classes in another order, so they are matched by name.")


def start_from_weights(recipe: Recipe, cfg: Config) -> list[str]:
    """Checks now that they fit, since mmengine would train on whatever it could load."""
    if not (weights := recipe.options.weights):
        return []
    if cfg.model.backbone.get("init_cfg"):
        cfg.model.backbone.init_cfg = None  # no need to download what is about to be replaced
    checkpoint, classes = recipe.options.checkpoint or {}, recipe.survey.classes
    record, stored = ModelRecord.of(checkpoint), stored_weights(checkpoint)
    layers, change = ClassLayers(recipe.family, cfg, classes), class_change(record, classes)
    carried, resizable = recipe.carried(stored, cfg), layers.prefixes
    if not any(key.startswith("head.") for key in carried):
        resizable += FITTED_ANEW
    has_changed = change.old != classes or carried.keys() != stored.keys() or untaught_in(record)
    if change.old and has_changed:
        record = replace(record, threshold=carried_threshold(record, weights), started_from=weights)
        recipe.start = checkpoint = layers.moved(carried, record)
    try:
        reset = load_weights(layers.model, checkpoint, weights, resizable=resizable)
    except BadValue as error:
        fault = str(error).rpartition(". Give")[0]
        raise BadValue(
            f"{fault}. Give the flags that wrote its config, or that config as --base."
        ) from None
    cfg.load_from = weights
    reset = [
        name
        for name in reset
        if not name.startswith(("backbone.", "head.prototypes")) and name != "head"
    ]
    fresh = f"; these layers start anew for your classes: {', '.join(reset)}" if reset else ""
    if not (change.old or reset):
        fresh = ", which does not name its classes: they are taken to be yours, in your order"
    told = class_notes(change) if change.old and change.old != classes else []
    return [f"Training starts from {weights}{fresh}.", *told]


def class_notes(change: ClassChange) -> list[str]:
    sources = dict(zip(change.new, change.sources, strict=True))
    taken = set(sources.values())
    groups = {
        "Kept": [name for name, source in sources.items() if source is not None],
        "New": [name for name, source in sources.items() if source is None],
        "Dropped": [name for label, name in enumerate(change.old) if label not in taken],
    }
    return [f"{title} classes: {len(x):,}, {some_of(x)}." for title, x in groups.items() if x]


def published_weights(base: str | None) -> str:
    """The URL that the model zoo lists for a config, in the ``metafile.yml`` beside it."""
    package, _, inner = (base or "").rpartition("::")
    path = Path(get_installed_path(package), ".mim/configs", inner) if package else Path(inner)
    index = path.parent / "metafile.yml"
    for model in fileio.load(index).get("Models", ()) if index.is_file() else ():
        if Path(model.get("Config", "")).name == path.name and model.get("Weights"):
            return model["Weights"]
    raise BadValue(
        "--weights published needs a --base that the model zoo lists with weights, such as "
        "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py. Otherwise give a file or a URL."
    )
