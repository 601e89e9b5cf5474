"""Finds, before the first step, what would stop a run later."""

import copy
import os
from pathlib import Path
from typing import Any, cast

import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn
from torch.utils.data import DataLoader

from reot_mm.checks import warn
from reot_mm.data.image_loading import LoadImage, guard_loading
from reot_mm.data.wrappers import loading_steps
from reot_mm.errors import BadState, BadValue, MissingFile, MissingPackage, is_out_of_memory
from reot_mm.losses.placement import find_losses
from reot_mm.operators import COMPILE, uses_stand_ins

from .checkpoints import unwrapped
from .config_parts import parts_of, type_name
from .recovery import random_state_kept

FILES_PROBED = 20_000  # of a dataset, evenly spaced: a network disk is slow to ask
SAMPLES_PROBED = 100


class PreflightHook(Hook):
    priority = "BELOW_NORMAL"  # after the class counts, and before the feature cache fills

    def before_train(self, runner: Runner) -> None:
        model = unwrapped(runner.model)
        _check_mask_heads(model)
        _warn_of_batch_size(runner)
        _check_nms(runner.cfg.model)
        check_files(runner.train_dataloader.dataset)
        if runner.val_loop is not None:
            check_scoring(runner, runner.val_dataloader, runner.val_evaluator)
        _check_losses_are_called(model, runner.train_dataloader)

    def before_train_epoch(self, runner: Runner) -> None:
        guard_loading(runner.train_dataloader.dataset)  # a hook may have switched the pipeline


@random_state_kept()
def _check_losses_are_called(model: nn.Module, loader: DataLoader) -> None:
    """Dense heads differ too much to tell by their class, so one step is tried on a copy."""
    if not any(each.loss.use_sigmoid for each in find_losses(model) if each.needs_background):
        return
    # Some heads call their loss only for an image with objects.
    size = len(dataset := cast(Any, loader.dataset))
    samples = (dataset[index] for index in range(0, size, 1 + size // SAMPLES_PROBED))
    if not (sample := next((x for x in samples if len(x["data_samples"].gt_instances)), None)):
        return
    trial: Any = revert_sync_batchnorm(copy.deepcopy(model)).train()
    unused = {each.loss: each for each in find_losses(trial)}
    for loss in unused:
        loss.register_forward_hook(lambda called, *_: unused.pop(called, None) and None)
    with torch.no_grad():
        batch = loader.collate_fn([sample] * 2)
        trial(**trial.data_preprocessor(batch, True), mode="loss")
    for place in unused.values():
        raise BadValue(f"{place.kind} never calls {place}, so it would do nothing. Take it out.")


def _check_nms(model: Any) -> None:
    """A trial prediction would not reach it, since an untrained model may find nothing."""
    soft = any(type_name(part) == "soft_nms" for part in parts_of(model))
    if soft and uses_stand_ins():
        raise MissingPackage(f"The model needs mmcv's operator soft_nms. {COMPILE}")


def check_scoring(runner: Runner, loader: DataLoader, evaluator: Any) -> None:
    check_files(loader.dataset)
    for metric in evaluator.metrics if runner.rank == 0 else ():
        if hasattr(metric, "check_ready"):
            metric.check_ready()
    model = unwrapped(runner.model)
    try:
        predicted = trial_prediction(model, loader)
    except BadState:  # one of our heads that predicts only once it has trained
        pass
    except (RuntimeError, IndexError, AssertionError, AttributeError) as error:
        if is_out_of_memory(error):
            raise
        losses = dict.fromkeys(type(each.loss).__name__ for each in find_losses(model))
        suspect = (
            f"Its head may not work with {', '.join(losses)}" if losses else "Check its config"
        )
        raise BadValue(
            f"The model would train, but cannot validate: {error}. {suspect}."
        ) from error
    else:
        scores_masks = any("segm" in getattr(each, "metrics", ()) for each in evaluator.metrics)
        if scores_masks and "masks" not in predicted[0].get("pred_instances", ["masks"]):
            raise BadValue("metric='segm' needs a model that predicts masks. Use 'bbox'.")


@random_state_kept()
@torch.no_grad()
def trial_prediction(model: Any, loader: DataLoader) -> list[Any]:
    """Of the first sample, by a model that is about to train."""
    try:
        return model.eval().val_step(loader.collate_fn([loader.dataset[0]]))
    finally:
        model.train()


def check_files(dataset: Any) -> None:
    for source, steps in loading_steps(dataset):
        loads = [step for step in steps if isinstance(step, LoadImage)]
        if not loads or loads[0].backend_args:
            continue
        for index in range(0, len(source), 1 + len(source) // FILES_PROBED):
            path = str(source.get_data_info(index)["img_path"])
            if "://" not in path and not os.path.isfile(path):
                unsorted = Path(path).parent.with_name(Path(path).name)
                raise MissingFile(
                    f"{path} is missing. "
                    + (
                        f"It lies in {unsorted.parent}: sort that folder into one for each class."
                        if unsorted.is_file()
                        else "Check the dataset's data_root and data_prefix, or remove its entry."
                    )
                )


def _check_mask_heads(model: nn.Module) -> None:
    parts = dict(model.named_modules())
    sizes = [
        getattr(each, "num_classes", 0) for name, each in parts.items() if ".bbox_head" in name
    ]
    for name, head in parts.items():
        own = getattr(head, "num_classes", None)
        if (
            ".mask_head" in name
            and own
            and not getattr(head, "class_agnostic", False)
            and own < max(sizes, default=0)
        ):
            raise BadValue(
                f"{name} has num_classes={own}, and the bbox head has {max(sizes)}. Set the mask "
                f"head's num_classes={max(sizes)} too."
            )


def batch_size_fault(cfg: Config, ranks: int) -> str | None:
    scaling = cfg.get("auto_scale_lr") or {}
    batch = ranks * cfg.train_dataloader.get("batch_size", 1)
    batch *= (cfg.get("optim_wrapper") or {}).get("accumulative_counts", 1)
    if scaling.get("enable") or scaling.get("base_batch_size", batch) == batch:
        return None
    return (
        f"The learning rate is for a batch of {scaling['base_batch_size']}, and this run's is "
        f"{batch}. Add --auto-scale-lr, or change the number of GPUs or the batch size."
    )


def _warn_of_batch_size(runner: Runner) -> None:
    if fault := batch_size_fault(runner.cfg, runner.world_size):
        warn(fault)
