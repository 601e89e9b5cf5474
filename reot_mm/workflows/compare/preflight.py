"""Finds what would stop a run, before any run has trained."""

import copy

from mmengine.registry import HOOKS, MODELS, DefaultScope

from reot_mm.errors import BadValue
from reot_mm.losses.placement import find_losses
from reot_mm.runtime.config_parts import type_name
from reot_mm.tasks import family_of
from reot_mm.workflows.plan import Plan, Stage


def check_plan(method: str, plan: Plan) -> None:
    """Builds each stage's model and hooks, which is quick. The runs check their own data."""
    for stage in plan.stages:
        try:
            with DefaultScope.overwrite_default_scope(stage.cfg.get("default_scope")):
                _check_stage(copy.deepcopy(stage))
        # The toolkits refuse a setting with any kind of error.
        except Exception as error:
            raise BadValue(f"{method} cannot train, so nothing was started: {error}") from error


def _check_stage(stage: Stage) -> None:
    cfg = stage.cfg
    if cfg.get("val_cfg") is None and cfg.get("test_cfg") is None:
        raise BadValue("The config neither validates nor tests, so there is nothing to compare.")
    model = MODELS.build(copy.deepcopy(cfg.model))  # DETR's head edits its config
    for placement in list(find_losses(model)):
        placement.loss.fit_to(placement)
    for hook in (cfg.get("default_hooks") or {}).values():
        if type_name(hook) == "QSchedulerHook":
            HOOKS.build({key: hook[key] for key in hook if key != "priority"})
    if stage.action == "rebalance":
        if corrected := family_of(cfg).correction_in(cfg):
            raise BadValue(f"norcal would correct {corrected} twice. Add it to stock.")
        family_of(cfg).class_biases(model)
