"""Swaps the loss of any config by name, so that no method needs a copy of the config."""

import copy
import difflib
import inspect
import re
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable
from typing import Any

from mmengine.config import Config, DictAction

from reot_mm.errors import BadValue
from reot_mm.losses.method import Method
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks import family_of
from reot_mm.tasks.family import NAMER_NAMES, POOL_NAMES
from reot_mm.tasks.pool import pool_folder

from .plan import Plan, Stage

SCHEDULE_KEYS = ("begin", "end", "sharpen_at", "sharpen", "unit")


def parse_named(text: str, known: Collection[str], whose: str) -> tuple[str, dict[str, Any]]:
    """``'reot:gamma=0.5,begin=2'`` as a name and its settings."""
    name, _, listed = text.partition(":")
    if name not in known:
        near = difflib.get_close_matches(name, list(known), n=1, cutoff=0.75)
        hint = f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(known)}."
        raise BadValue(f"There is no loss named {name!r} for {whose}. {hint}")
    # A comma inside brackets belongs to a list.
    pairs = [pair.strip() for pair in re.split(r",(?![^\[(]*[\])])", listed)] if listed else []
    if not all("=" in pair for pair in pairs):
        raise BadValue(f"Write a loss as NAME or NAME:key=value,key=value; got {text!r}.")
    parsed = Namespace()
    DictAction([], "settings")(None, parsed, pairs)  # values as --cfg-options reads them
    return name, parsed.settings


def with_method(cfg: Config, text: str) -> Config:
    """A copy of ``cfg`` that trains as ``text`` says, such as ``reot:gamma=0.5+repeat_factors``."""
    plan = plan_method(cfg, text)
    if sum(stage.action != "name" for stage in plan.stages) > 1:
        raise BadValue(f"{text} has two stages, which only `reot compare` runs.")
    return plan.cfg


def plan_method(cfg: Config, text: str | None) -> Plan:
    """The stages that ``text`` names; without it, the config as it is.

    What follows a later stage's name is of that stage. A namer is always a last stage of its own,
    so that methods which differ only in that share their detector.
    """
    family = family_of(cfg)
    if text and not (family.methods and family.loss_sites(cfg)):
        raise BadValue(family.why_no_methods(cfg))
    parts = re.split(r"\+(?=[a-z])", text) if text else []
    named = [parse_named(x, [*family.methods, *family.addition_names], family.title) for x in parts]
    naming = [(name, settings) for name, settings in named if name in NAMER_NAMES]
    if len(naming) > 1:
        raise BadValue(f"{text} has {naming[1][0]} too many. Give one of namer and no_namer.")
    rest = [
        x for x, (name, _) in zip(parts, named, strict=True) if name not in NAMER_NAMES + POOL_NAMES
    ]
    own_pool = pool_folder(cfg)
    cfg, namer = family.naming.detach(cfg) if family.naming else (cfg, None)
    stages = _stages(cfg, rest, text) if text else [Stage(cfg)]
    for name, settings in naming:
        if name == "no_namer" and settings:
            raise BadValue(f"no_namer takes no settings; got {text}.")
        naming_stage = family.naming or family.refuse("A namer")
        namer = None if name == "no_namer" else naming_stage.with_settings(namer, settings)
    if family.naming and namer:
        stages.append(Stage(family.naming.attach(stages[-1].cfg, namer), "name"))
    for name, settings in (each for each in named if each[0] in POOL_NAMES):
        folder = settings.pop("folder", own_pool) if name == "unlabelled" else None
        if settings or (name == "unlabelled" and not folder):
            raise BadValue(f"Write unlabelled:folder=PATH, or no_unlabelled; got {text}.")
        family.use_unlabelled(stages[-1].cfg, folder and str(folder))
    return Plan(tuple(stages))


def _stages(cfg: Config, parts: list[str], text: str) -> list[Stage]:
    family = family_of(cfg)
    groups: list[dict[str, str]] = [{}]  # of each stage: the loss, and each edit by its name
    for part in parts:
        name = part.partition(":")[0]
        if family.corrections.keys() & groups[-1].keys():
            raise BadValue(f"{next(iter(groups[-1]))} trains nothing, so it comes last in {text}.")
        groups += [{}] if name in family.second_stages | family.corrections else []
        if (slot := "loss" if name in family.methods else name) in groups[-1]:
            raise BadValue(
                f"{text} has {name} too many. Give a stage one loss and each addition once."
            )
        groups[-1][slot] = part
    loss, stages = "stock", list[Stage]()
    for group in groups:
        if family.corrections.keys() & group.keys():
            (part,) = group.values()
            stages.append(Stage(stages[-1].cfg, "rebalance", _call(part, family.corrections)))
            continue
        loss = group.pop("loss", loss)
        stages.append(Stage(_with_loss(cfg, loss)))
        for part in group.values():
            _call(part, family.additions | family.second_stages, stages[-1].cfg)
    return stages


def _call(text: str, edits: dict[str, Callable[..., Any]], *given: Any) -> Any:
    name, settings = parse_named(text, edits, "this model")
    taken = list(inspect.signature(edits[name]).parameters)[len(given) :]
    if unknown := settings.keys() - set(taken):
        raise BadValue(f"{name} takes {' and '.join(taken)}, not {', '.join(unknown)}.")
    return edits[name](*given, **settings)


def _with_loss(cfg: Config, text: str) -> Config:
    """A copy of ``cfg`` with the named loss, and the hook that the loss needs."""
    family, cfg = family_of(cfg), copy.deepcopy(cfg)
    name, settings = parse_named(text, family.methods, family.title)
    method = family.methods[name]
    schedule = method.schedule
    timing = {key: settings.pop(key) for key in SCHEDULE_KEYS if key in settings}
    if timing and schedule is None:
        raise BadValue(f"{name} follows no schedule, so it does not take {', '.join(timing)}.")

    old_schedule = _take_scheduler(cfg)
    for head, key in family.loss_sites(cfg):
        old = dict(head.get(key) or {})
        if method.keeps_own and type_name(old) == method.loss["type"]:
            head[key], schedule = old | settings, None if schedule is None else old_schedule
            continue
        sizes = {name: head[name] for name in method.from_head}
        start = method.built_on(old) if method.built_on else {}
        head[key] = start | method.loss | sizes | _carried_over(old, method) | settings
        family.fit_head(head, method.head, name)

    if schedule is not None:
        cfg.default_hooks["q_scheduler"] = schedule | timing | {"type": "QSchedulerHook"}
    elif method.needs_counts or family.metrics_need_counts(cfg):
        cfg.default_hooks["class_counts"] = {"type": "ClassCountsHook"}
    return cfg


def _carried_over(old: dict[str, Any], method: Method) -> dict[str, Any]:
    """So that a baseline differs from the config's own loss in its method alone."""
    if "label_smooth_val" in old:  # MMPreTrain's name for it
        old = old | {"label_smoothing": old["label_smooth_val"]}
    if old.get("label_smoothing") and "label_smoothing" not in method.shares:
        raise BadValue(
            f"MMDetection's {method.loss['type']} has no label smoothing. Use reot:lam=0."
        )
    return {key: old[key] for key in method.shares if key in old}


def check_options_kept(options: dict[str, Any] | None, configs: Iterable[Config]) -> None:
    """Refuse a ``--cfg-options`` setting that swapping the loss has dropped from every config."""
    configs = list(configs)
    for key, value in (options or {}).items():
        if re.search(r"\.(loss|loss_cls|q_scheduler)\.", key) and not any(
            _same_value(cfg, key, value) for cfg in configs
        ):
            raise BadValue(
                f"Swapping the loss drops --cfg-options {key}. Write it with the loss instead, as "
                f"NAME:{key.rpartition('.')[2]}={str(value).replace(' ', '')}."
            )


def _same_value(node: Any, key: str, value: Any) -> bool:
    for part in key.split("."):
        node = node[int(part)] if isinstance(node, list) else (node or {}).get(part)
    return node == value


def _take_scheduler(cfg: Config) -> dict[str, Any]:
    """Remove the config's QSchedulerHook, and return its settings."""
    defaults, customs = cfg.get("default_hooks") or {}, cfg.get("custom_hooks") or []
    found = [hook for hook in (*defaults.values(), *customs) if type_name(hook) == "QSchedulerHook"]
    cfg.default_hooks = {key: hook for key, hook in defaults.items() if hook not in found}
    if customs:
        cfg.custom_hooks = [hook for hook in customs if hook not in found]
    return dict(found[0]) if found else {}
