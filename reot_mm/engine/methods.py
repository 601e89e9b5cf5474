"""Swaps the loss of any config by name, so that no method needs a copy of the config."""

import copy
import difflib
import re
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from mmengine.config import Config, DictAction


@dataclass(frozen=True)
class Method:
    loss: dict[str, Any]
    schedule: dict[str, Any] | None = None  # None for a loss that follows no schedule
    head: str | None = None  # what replaces a LinearClsHead
    detector_loss: dict[str, Any] | None = None  # None for a loss without a background class


STOCK_LOSS = {"type": "CrossEntropyLoss"}  # of a detector; it needs no counts
METHODS = {
    "softmax": Method({"type": "SoftmaxCrossEntropyLoss"}, detector_loss=STOCK_LOSS),
    "focal": Method({"type": "SoftmaxFocalLoss"}),
    "ldam": Method({"type": "LDAMLoss"}, {"begin": 0.8, "unit": "fraction"}, "CosineClsHead"),
    "logit_adjustment": Method({"type": "LogitAdjustmentLoss"}, head="LogitAdjustedClsHead"),
    "cb_ce": Method({"type": "ClassBalancedLoss"}),
    "cb_focal": Method({"type": "ClassBalancedLoss", "gamma": 2.0}),
    "balanced_softmax": Method(
        {"type": "BalancedSoftmaxLoss"}, detector_loss={"type": "BalancedSoftmaxLoss"}
    ),
    "reot": Method({"type": "REOTLoss"}, {}, detector_loss={"type": "REOTLoss"}),
}
CONTRASTIVE_METHODS = {
    "simclr": Method({"type": "SimCLRLoss"}),
    "supcon": Method({"type": "SupConLoss"}),
    "reot": Method({"type": "REOTContrastiveLoss"}, {}),
    "kcl": Method({"type": "KCLLoss"}),
    "tsc": Method({"type": "TSCLoss"}),
}
SCHEDULE_KEYS = ("begin", "end", "sharpen_at", "sharpen", "unit")
# Part of the recipe, not of the method, so every method keeps them.
RECIPE_KEYS = ("loss_weight", "label_smoothing", "ignore_index", "temperature")
PRIOR_KEYS: tuple[str, ...] = ("smooth_toward", "background", "background_share")


def parse_method(text: str, methods: dict[str, Method] = METHODS) -> tuple[str, dict[str, Any]]:
    """``'reot:gamma=0.5,begin=2'`` as a name and its settings."""
    name, _, listed = text.partition(":")
    if name not in methods:
        near = difflib.get_close_matches(name, methods, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(methods)}."
        raise ValueError(f"This kind of model has no loss named {name!r}. {hint}")
    pairs = [pair.strip() for pair in listed.split(",")] if listed else []
    if not all("=" in pair for pair in pairs):
        raise ValueError(f"Write a loss as NAME or NAME:key=value,key=value; got {text!r}.")
    parsed = Namespace()
    DictAction([], "settings")(None, parsed, pairs)  # values as --cfg-options reads them
    return name, parsed.settings


def with_method(cfg: Config, text: str) -> Config:
    """A copy of ``cfg`` that trains with the named loss, and has the hook that the loss needs.

    ``reot`` and the contrastive methods keep the settings of a config that already has their loss.
    """
    methods = CONTRASTIVE_METHODS if _is_contrastive(cfg) else METHODS
    name, settings = parse_method(text, methods)
    method = methods[name]
    schedule = method.schedule
    timing = {key: settings.pop(key) for key in SCHEDULE_KEYS if key in settings}
    if timing and schedule is None:
        raise ValueError(f"{name} follows no schedule, so it does not take {', '.join(timing)}.")

    cfg = copy.deepcopy(cfg)
    old_schedule = _take_scheduler(cfg)
    for head, key in _loss_sites(cfg):
        old = dict(head.get(key) or {})
        loss = method.detector_loss if key == "loss_cls" else method.loss
        if loss is None:
            usable = ", ".join(each for each in METHODS if METHODS[each].detector_loss)
            raise ValueError(f"{name} has no background class. A detector takes {usable}.")
        if (name == "reot" or methods is CONTRASTIVE_METHODS) and _is(old, loss["type"]):
            head[key], schedule = old | settings, None if schedule is None else old_schedule
            continue
        head[key] = loss | _carried_over(old, name, loss) | settings
        _swap_head(head, method.head, name)

    if schedule is not None:
        cfg.default_hooks["q_scheduler"] = schedule | timing | {"type": "QSchedulerHook"}
    elif loss != STOCK_LOSS or "FastCocoMetric" in str(cfg.get("val_evaluator")):
        cfg.default_hooks["class_counts"] = {"type": "ClassCountsHook"}
    return cfg


def recipe_settings(loss: dict[str, Any]) -> dict[str, Any]:
    kept = {key: loss[key] for key in RECIPE_KEYS if key in loss}
    if "label_smooth_val" in loss:  # MMPreTrain's name for it
        kept["label_smoothing"] = loss["label_smooth_val"]
    return kept


def _carried_over(old: dict[str, Any], name: str, loss: dict[str, Any]) -> dict[str, Any]:
    """So that a baseline differs from the config's own loss in its method alone."""
    kept = recipe_settings(old)
    if loss == STOCK_LOSS and kept.get("label_smoothing"):
        raise ValueError("MMDetection's cross-entropy has no label smoothing. Use reot:lam=0.")
    if loss == STOCK_LOSS:
        kept.pop("label_smoothing", None)
    shared = PRIOR_KEYS if name in ("balanced_softmax", "reot") else ()
    if name in METHODS and name not in ("softmax", "focal"):
        shared = (*shared, "class_counts")
    return kept | {key: old[key] for key in shared if key in old}


def check_options_kept(options: dict[str, Any] | None, configs: Iterable[Config]) -> None:
    """Refuse a ``--cfg-options`` setting that swapping the loss has dropped from every config."""
    configs = list(configs)
    for key, value in (options or {}).items():
        if re.search(r"\.(loss|loss_cls|q_scheduler)\.", key) and not any(
            _same_value(cfg, key, value) for cfg in configs
        ):
            raise ValueError(
                f"Swapping the loss drops --cfg-options {key}. Write it with the loss instead, as "
                f"NAME:{key.rpartition('.')[2]}={value}."
            )


def _same_value(node: Any, key: str, value: Any) -> bool:
    for part in key.split("."):
        node = node[int(part)] if isinstance(node, list) else (node or {}).get(part)
    return node == value


def _swap_head(head: dict[str, Any], wanted: str | None, method: str) -> None:
    if _is(head, "LogitAdjustedClsHead"):
        head["type"] = "LinearClsHead"
    if wanted is None or _is(head, wanted) or _is(head, "MoleculeHead"):  # it follows its loss
        return
    if not _is(head, "LinearClsHead"):
        raise ValueError(
            f"{method} needs {wanted}, which can stand in for LinearClsHead but not for "
            f"{head.get('type')}. Write a config with {wanted}."
        )
    head["type"] = wanted


def _is(part: Any, name: str) -> bool:
    kind = (part or {}).get("type", "")
    return str(getattr(kind, "__name__", kind)).rpartition(".")[2] == name


def _is_contrastive(cfg: Config) -> bool:
    return any(_is(cfg.get("model"), f"{form}Contrastive") for form in ("InBatch", "Momentum"))


def _take_scheduler(cfg: Config) -> dict[str, Any]:
    """Remove the config's QSchedulerHook, and return its settings."""
    defaults, customs = cfg.get("default_hooks") or {}, cfg.get("custom_hooks") or []
    found = [hook for hook in (*defaults.values(), *customs) if _is(hook, "QSchedulerHook")]
    cfg.default_hooks = {key: hook for key, hook in defaults.items() if hook not in found}
    if customs:
        cfg.custom_hooks = [hook for hook in customs if hook not in found]
    return dict(found[0]) if found else {}


def _loss_sites(cfg: Config) -> list[tuple[dict[str, Any], str]]:
    model = cfg.get("model") or {}
    if heads := (model.get("roi_head") or {}).get("bbox_head"):
        return [(head, "loss_cls") for head in (heads if isinstance(heads, list) else [heads])]
    if _is_contrastive(cfg):
        return [(model, "loss")]
    if model.get("head"):
        return [(model["head"], "loss")]
    raise ValueError(
        "The config has neither model.roi_head.bbox_head nor model.head, so its loss cannot be "
        "swapped by name. Write one config for each loss."
    )
