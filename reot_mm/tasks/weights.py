"""Starts a config from a trained model, whose classes are matched by name."""

import copy
import re
from pathlib import Path
from typing import Any

from mmengine import fileio
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from mmengine.utils import get_installed_path
from torch import Tensor

from reot_mm.checks import some_of
from reot_mm.data.survey import existing
from reot_mm.data.text import class_name
from reot_mm.errors import BadValue
from reot_mm.runtime.checkpoints import CHECKPOINT_FORMAT, load_weights, our_entry, read_checkpoint

from .class_layers import ClassChange
from .recipe import Recipe

STILL_TRUE = ("data", "train_side")  # of our entry in a checkpoint whose classes change


def start_from_weights(recipe: Recipe, cfg: Config) -> list[str]:
    """Checks now that they fit, since mmengine would train on whatever it could load."""
    if not (weights := recipe.options.weights):
        return []
    if weights == "published":
        weights = published_weights(recipe.options.base)
    elif "://" not in weights:
        weights = str(existing(Path(weights)))
    if cfg.model.backbone.get("init_cfg"):
        cfg.model.backbone.init_cfg = None  # no need to download what is about to be replaced
    checkpoint, classes = read_checkpoint(weights), recipe.survey.classes
    model, steps = _model_and_steps(recipe, cfg)
    losses = (name for name, _ in model.named_modules() if name.endswith(".loss_cls"))
    resizable = tuple(f"{name}." for name in (*(key.rpartition(".")[0] for key in steps), *losses))
    meta = checkpoint.get("meta", {})
    old = (meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES") or ()
    change, notes = ClassChange(list(map(class_name, old)), classes), []
    stored = {
        re.sub(r"^(module\.)+", "", k): x
        for k, x in checkpoint.get("state_dict", checkpoint).items()
    }
    carried = recipe.carried(stored, cfg)
    if not any(key.startswith("head.") for key in carried):  # a head that is fitted anew
        resizable += ("head.", "backbone.encoder.")
    if change.old and (change.old != classes or carried.keys() != stored.keys()):
        checkpoint = {"meta": meta, "state_dict": carried}
        recipe.start = checkpoint = _with_classes(checkpoint, change, model.state_dict(), steps)
        notes = _told(change) if change.old != classes else []
    try:
        reset = load_weights(model, checkpoint, weights, resizable=resizable)
    except BadValue as error:
        fault = str(error).rpartition(". Give")[0]
        raise BadValue(
            f"{fault}. Give the flags that wrote its config, or that config as --base."
        ) from None
    cfg.load_from = weights
    fresh = f"; these layers start anew for your classes: {', '.join(reset)}" if reset else ""
    if not (change.old or reset):
        fresh = ", which does not name its classes: they are taken to be yours, in your order"
    return [f"Training starts from {weights}{fresh}.", *notes]


def _model_and_steps(recipe: Recipe, cfg: Config) -> tuple[Any, dict[str, int]]:
    """With the weights whose size follows the classes, and how their first axis grows with each."""
    models = []
    for more in (0, 1):
        sized = Config(copy.deepcopy(cfg.to_dict()))  # DETR's head edits its config
        recipe.family.set_class_count(sized, len(recipe.survey.classes) + more)
        sized.model.backbone.pop("adapters", None)  # a checkpoint has them merged in
        with DefaultScope.overwrite_default_scope(recipe.family.packages[0]):
            models.append(MODELS.build(sized.model))
    own, wider = (each.state_dict() for each in models)
    changing = (key for key in own if own[key].shape != wider[key].shape)
    return models[0], {key: len(wider[key]) - len(own[key]) for key in changing}


def _with_classes(
    checkpoint: dict[str, Any], change: ClassChange, own: dict[str, Tensor], steps: dict[str, int]
) -> dict[str, Any]:
    weights, entry = {}, our_entry(checkpoint["meta"])
    for key, stored in checkpoint["state_dict"].items():
        if key in steps and change.old != change.new:
            stored = change.moved(key, stored, own[key].shape, steps[key])
        if isinstance(stored, Tensor):
            weights[key] = stored
    # A class that was listed, and had no photos, is as new as one that was not.
    empty = (label for label, count in enumerate(entry.get("train_counts", ())) if not count)
    new, anew = [None, *entry.get("untaught", ()), *empty], steps.keys().isdisjoint(weights)
    untaught = [label for label, source in enumerate(change.sources) if anew or source in new]
    kept = {key: entry[key] for key in STILL_TRUE if key in entry}
    meta = {
        "dataset_meta": {"classes": tuple(change.new)},
        "reot": {"format": CHECKPOINT_FORMAT, "untaught": untaught} | kept,
    }
    return {"meta": meta, "state_dict": weights}


def _told(change: ClassChange) -> list[str]:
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
