"""A cross-validated run: the config of each fold, and one result from all of theirs."""

import copy
import math
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from mmengine.config import Config
from mmengine.evaluator import Evaluator

from reot_mm.data.folds import groups_and_labels, pool_of
from reot_mm.data.manifest import Manifest
from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue
from reot_mm.metrics.logits import Logits
from reot_mm.runtime.checkpoints import read_checkpoint
from reot_mm.runtime.config_parts import as_list, parts_of
from reot_mm.runtime.configs import same_samples, scores_val_as_test, with_test_set
from reot_mm.runtime.launch import build_dataset
from reot_mm.runtime.record import ModelRecord
from reot_mm.tasks import family_of
from reot_mm.tasks.image_recipes import fit_last_batch, inside_repeats
from reot_mm.workflows.plan import Folds, Plan
from reot_mm.workflows.run_scores import ask_for_details
from reot_mm.workflows.runners import numbers_in

from .runs import Run, logits_path
from .stage import write_details


def with_folds(plan: Plan, folds: Folds) -> Plan:
    if not (family := family_of(plan.cfg)).has_folds:
        family.refuse("--folds")
    if folds.count < 2:
        raise BadValue(f"--folds must be 2 or more, got {folds.count}.")
    if plan.earlier():
        raise BadValue("--folds trains one stage. Leave out --then.")
    return replace(plan, folds=folds)


def pooled_datasets(plan: Plan) -> list[Any]:
    cfg, reported = plan.cfg, plan.folds.split if plan.folds else "test"
    datasets = [inside_repeats(cfg.train_dataloader).dataset]
    if reported == "val" and scores_val_as_test(cfg):
        return datasets
    for split in ("val", reported):
        loader = cfg.get(f"{split}_dataloader")
        if loader and not any(same_samples(loader.dataset, each) for each in datasets):
            datasets.append(loader.dataset)
    return datasets


def check_same_folds(plans: dict[str, Plan]) -> None:
    """By their samples, since two configs from ``reot init`` list the same ones in two files."""
    (baseline, first), *others = plans.items()
    expected = None
    for method, plan in others:
        pools = pooled_datasets(first), pooled_datasets(plan)
        if len(pools[0]) == len(pools[1]) and all(map(same_samples, *pools)):
            continue
        expected = expected or groups_and_labels(pool_of(_built(first)))
        if groups_and_labels(pool_of(_built(plan))) != expected:
            raise BadValue(
                f"{method} has other samples than {baseline}, so their folds would not compare. "
                "Give both the same data, or leave out --folds to score them on one test set."
            )


def _built(plan: Plan) -> list[Any]:
    return [build_dataset(plan.cfg, each) for each in pooled_datasets(plan)]


def check_fresh_start(plan: Plan) -> None:
    """Weights that have seen the pooled samples would flatter every fold."""
    cfg = plan.cfg
    named = [cfg.get("load_from"), *(part.get("checkpoint") for part in parts_of(cfg.model))]
    for name in (each for each in named if isinstance(each, str) and "://" not in each):
        record = ModelRecord.of(read_checkpoint(name))
        pools = list(filter(None, map(Manifest.of, _built(plan))))
        if (trained := record.seen) is not None:
            count = sum(each.count_among(trained) for each in pools)
            fault = f"was trained on {count:,} of the samples" if count else ""
        else:
            classes = record.classes
            alike = classes and any(each.classes == classes for each in pools)
            fault = "has these very classes, and no record of its training data" if alike else ""
        if fault:
            raise BadValue(
                f"{name} {fault}, so the folds' scores would be too high. Start from weights that "
                "have not seen this data, or leave out --folds."
            )


def fold_config(plan: Plan, fold: int) -> Config:
    """It does not validate, so that nothing in training can be chosen by the fold's scores."""
    datasets, cfg, folds = pooled_datasets(plan), with_test_set(plan.cfg), cast(Folds, plan.folds)
    for part in ("dataloader", "evaluator"):
        cfg[f"test_{part}"] = cfg[f"{folds.split}_{part}"]
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    cfg.test_dataloader.sampler = {"type": "DefaultSampler", "shuffle": False}
    for loader, rest in (
        (inside_repeats(cfg.train_dataloader), True),
        (cfg.test_dataloader, False),
    ):
        own, copies = source_datasets(loader.dataset)[0], copy.deepcopy(datasets)
        for source in source_datasets({"datasets": copies}) if "pipeline" in own else ():
            source["pipeline"] = own["pipeline"]
        loader.dataset = {
            "type": "Fold",
            "datasets": copies,
            "fold": fold,
            "folds": folds.count,
            "seed": cfg.randomness.seed,
            "rest": rest,
        }
    fit_last_batch(cfg.train_dataloader, len(build_dataset(cfg, cfg.train_dataloader.dataset)))
    return cfg


def joined_result(folds: list[Run], folder: Path, split: str) -> dict[str, Any]:
    """Scores all of the folds' predictions as one set; or, without those, takes their mean."""
    results: list[Any] = [run.result() for run in folds]
    counts = {
        name: round(statistics.fmean(each["classes"][name] for each in results))
        for name in results[0]["classes"]
    }
    parts = [part for run in folds if (part := run.logits("test"))]
    if pooled := len(parts) == len(folds):
        # In the pool's order, so that every seed's bootstrap draws the same samples.
        dealt = build_dataset(folds[0].cfg, folds[0].cfg.test_dataloader.dataset).dealt
        rows = np.argsort(dealt, kind="stable").argsort()
        joined = Logits(
            np.concatenate([each.logits for each in parts])[rows],
            np.concatenate([each.labels for each in parts])[rows],
            np.concatenate([each.paths for each in parts])[rows],
            counts=np.mean([each.counts for each in parts], axis=0),
        )
        joined.save(logits_path(folder, split))
        scores = _scores(joined, folds[0].cfg, counts, folder, split)
    else:
        by_fold = [each["scores"]["test"] for each in results]
        scores = {key: _mean([each.get(key) for each in by_fold]) for key in by_fold[0]}
    return results[0] | {
        "scores": {split: scores},
        "classes": counts,
        "resumed": any(each["resumed"] for each in results),
        "seconds": sum(each["seconds"] for each in results),
        "folds": [run.folder.name for run in folds],
        "unreviewed": {split: sum(x.get("unreviewed", {}).get("test", 0) for x in results)},
        "pooled": pooled,
        "unscored_folds": sum(set(each["scores"]["test"].values()) == {None} for each in results),
    }


def _mean(values: list[float | None]) -> float:
    """A fold that lacks a class has no figure for it."""
    defined = [each for each in values if each is not None]
    return statistics.fmean(defined) if defined else math.nan


def _scores(
    joined: Logits, cfg: Config, counts: dict[str, int], folder: Path, split: str
) -> dict[str, float]:
    evaluator = Evaluator(as_list(cfg.test_evaluator))
    evaluator.dataset_meta = {"classes": list(counts)}
    ask_for_details(evaluator.metrics)
    metric: Any
    for metric in evaluator.metrics:
        if getattr(metric, "train_counts", ()) is None:
            metric.train_counts = list(counts.values())
    scores, labels = torch.from_numpy(joined.logits).exp(), torch.from_numpy(joined.labels)
    samples = [
        {"pred_score": own, "gt_label": label, "img_path": path}
        for own, label, path in zip(scores, labels[:, None], joined.paths.tolist(), strict=True)
    ]
    evaluator.process(samples)
    figures = evaluator.evaluate(len(samples))
    write_details(folder, {split: evaluator})
    return numbers_in(figures)
