"""Swaps the loss of any config by name, so that no method needs a copy of the config."""

import copy
import difflib
import inspect
import re
from argparse import Namespace
from collections.abc import Callable, Collection, Iterable
from typing import Any

from mmengine.config import Config, DictAction
from mmengine.registry import MODELS

from reot_mm.errors import BadValue
from reot_mm.losses.method import Method
from reot_mm.runtime.configs import as_list, type_name
from reot_mm.tasks import task_of
from reot_mm.tasks.classifier import UNADJUSTED_HEADS

FOREIGN_CORRECTIONS = (
    "SeesawLoss",
    "EQLV2Loss",
    "SigmoidEQLV2Loss",
)  # the toolkits' losses declare nothing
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
    """A copy of ``cfg`` that trains as ``text`` says, such as ``reot:gamma=0.5+repeat_factors``.

    What follows a second stage's name is of that stage, which comes back under the key ``then``.
    """
    task = task_of(cfg)
    if not task.methods:
        raise BadValue(task.why_no_methods(cfg))
    stages: list[dict[str, str]] = [{}]  # the loss, and each edit by its name
    for part in re.split(r"\+(?=[a-z])", text):
        name, _ = parse_named(
            part, [*task.methods, *task.additions, *task.second_stages], task.title
        )
        stages += [{}] if name in task.second_stages else []
        if (slot := "loss" if name in task.methods else name) in stages[-1] or len(stages) > 2:
            raise BadValue(
                f"{text} has {name} too many. Give a stage one loss and each addition once."
            )
        stages[-1][slot] = part
    loss, built = "stock", []
    for stage in stages:
        loss, edits = stage.get("loss", loss), [stage[slot] for slot in stage if slot != "loss"]
        built.append(_with_loss(cfg, loss))
        for edit in edits:
            _apply(edit, task.additions | task.second_stages, built[-1])
        if "rebalance" in built[-1] and len(stage) > 1:
            raise BadValue(f"{edits[0]} trains nothing, so it comes last. Reorder {text}.")
        if "rebalance" in built[-1]:
            built[-1] = Config(built[0].to_dict() | {"rebalance": built[-1].rebalance})
    if len(built) > 1:
        built[0].then = built[1].to_dict()
    return built[0]


def _apply(text: str, edits: dict[str, Callable[..., None]], cfg: Config) -> None:
    name, settings = parse_named(text, edits, "this model")
    taken = list(inspect.signature(edits[name]).parameters)[1:]
    if unknown := settings.keys() - set(taken):
        raise BadValue(f"{name} takes {' and '.join(taken)}, not {', '.join(unknown)}.")
    edits[name](cfg, **settings)


def _with_loss(cfg: Config, text: str) -> Config:
    """A copy of ``cfg`` with the named loss, and the hook that the loss needs."""
    task, cfg = task_of(cfg), copy.deepcopy(cfg)
    name, settings = parse_named(text, task.methods, task.title)
    method = task.methods[name]
    schedule = method.schedule
    timing = {key: settings.pop(key) for key in SCHEDULE_KEYS if key in settings}
    if timing and schedule is None:
        raise BadValue(f"{name} follows no schedule, so it does not take {', '.join(timing)}.")

    old_schedule = _take_scheduler(cfg)
    for head, key in task.loss_sites(cfg):
        old = dict(head.get(key) or {})
        if method.keeps_own and type_name(old) == method.loss["type"]:
            head[key], schedule = old | settings, None if schedule is None else old_schedule
            continue
        sizes = {name: head[name] for name in method.from_head}
        start = method.built_on(old) if method.built_on else {}
        head[key] = start | method.loss | sizes | _carried_over(old, method) | settings
        _swap_head(head, method.head, name)

    metrics = as_list(cfg.get("val_evaluator")) + as_list(cfg.get("test_evaluator"))
    if schedule is not None:
        cfg.default_hooks["q_scheduler"] = schedule | timing | {"type": "QSchedulerHook"}
    elif method.needs_counts or "FastCocoMetric" in map(type_name, metrics):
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


def _swap_head(head: dict[str, Any], wanted: str | None, method: str) -> None:
    if type_name(head) in UNADJUSTED_HEADS:  # it works with its own loss only
        head["type"] = UNADJUSTED_HEADS[type_name(head)]
    if wanted in (None, type_name(head)):
        return
    if (wanted, type_name(head)) == ("LogitAdjustedClsHead", "CosineClsHead"):
        head["type"] = "LogitAdjustedCosineClsHead"
        return
    if type_name(head) != "LinearClsHead":
        raise BadValue(
            f"{method} needs {wanted}, which can stand in for LinearClsHead but not for "
            f"{head.get('type')}. Write a config with {wanted}."
        )
    head["type"] = wanted


def _take_scheduler(cfg: Config) -> dict[str, Any]:
    """Remove the config's QSchedulerHook, and return its settings."""
    defaults, customs = cfg.get("default_hooks") or {}, cfg.get("custom_hooks") or []
    found = [hook for hook in (*defaults.values(), *customs) if type_name(hook) == "QSchedulerHook"]
    cfg.default_hooks = {key: hook for key, hook in defaults.items() if hook not in found}
    if customs:
        cfg.custom_hooks = [hook for hook in customs if hook not in found]
    return dict(found[0]) if found else {}


def correction_in(cfg: Config) -> str | None:
    """What in a config's losses moves the model away from the class shares that it trains on."""
    task = task_of(cfg)
    for head, key in task.loss_sites(cfg):
        loss = head.get(key) or {}
        weights = as_list(loss.get("class_weight"))  # a query head only weights its background
        if len(set(weights[: len(weights) - task.has_background])) > 1:
            return "class_weight"
        name = type_name(loss)
        declared: Any = MODELS.get(name) if name in MODELS.module_dict else None
        if name in FOREIGN_CORRECTIONS or (
            hasattr(declared, "corrects") and declared.corrects(loss)
        ):
            return name
    return None
