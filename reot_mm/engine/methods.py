"""Swaps the loss of any config by name, so that no method needs a copy of the config."""

import copy
import difflib
from argparse import Namespace
from typing import Any

from mmengine.config import Config, DictAction

# name: the loss, and the schedule if it follows one
METHODS: dict[str, tuple[dict[str, Any], dict[str, Any] | None]] = {
    "softmax": ({"type": "CrossEntropyLoss"}, None),
    "balanced_softmax": ({"type": "REOTLoss", "lam": 1.0, "gamma": 1.0}, {}),
    "reot": ({"type": "REOTLoss"}, {}),
}
SCHEDULE_KEYS = ("begin", "end", "sharpen_at", "sharpen", "unit")
# Part of the recipe, not of the method, so every method keeps them.
RECIPE_KEYS = ("loss_weight", "label_smoothing", "ignore_index")


def parse_method(text: str) -> tuple[str, dict[str, Any]]:
    """``'reot:gamma=0.5,begin=2'`` as a name and its settings."""
    name, _, listed = text.partition(":")
    if name not in METHODS:
        near = difflib.get_close_matches(name, METHODS, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(METHODS)}."
        raise ValueError(f"There is no loss named {name!r}. {hint}")
    pairs = [pair.strip() for pair in listed.split(",")] if listed else []
    if not all("=" in pair for pair in pairs):
        raise ValueError(f"Write a loss as NAME or NAME:key=value,key=value; got {text!r}.")
    parsed = Namespace()
    DictAction([], "settings")(None, parsed, pairs)  # values as --cfg-options reads them
    return name, parsed.settings


def with_method(cfg: Config, text: str) -> Config:
    """A copy of ``cfg`` that trains with the named loss, and has the hook that the loss needs.

    ``reot`` keeps the settings and schedule of a config that already has ``REOTLoss``.
    """
    name, settings = parse_method(text)
    loss, schedule = copy.deepcopy(METHODS[name])
    timing = {key: settings.pop(key) for key in SCHEDULE_KEYS if key in settings}
    if timing and schedule is None:
        raise ValueError(f"{name} follows no schedule, so it does not take {', '.join(timing)}.")

    cfg = copy.deepcopy(cfg)
    old_schedule = _take_scheduler(cfg)
    for head, key in _loss_sites(cfg):
        old = dict(head.get(key) or {})
        if name == "reot" and _is(old, "REOTLoss"):
            head[key], schedule = old | settings, old_schedule
        else:
            head[key] = loss | {each: old[each] for each in RECIPE_KEYS if each in old} | settings
    if schedule is not None:
        cfg.default_hooks["q_scheduler"] = schedule | timing | {"type": "QSchedulerHook"}
    return cfg


def _is(part: Any, name: str) -> bool:
    kind = (part or {}).get("type", "")
    return str(getattr(kind, "__name__", kind)).rpartition(".")[2] == name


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
    if model.get("head"):
        return [(model["head"], "loss")]
    raise ValueError(
        "The config has neither model.roi_head.bbox_head nor model.head, so its loss cannot be "
        "swapped by name. Write one config for each loss."
    )
