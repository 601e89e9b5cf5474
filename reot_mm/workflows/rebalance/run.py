"""Chooses a correction, scores it, and writes the new checkpoint."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor

from reot_mm.checks import check_range
from reot_mm.core import class_shares, correct_for_class_mix, sinkhorn_offsets
from reot_mm.core.inference import as_shares
from reot_mm.errors import BadValue
from reot_mm.files import refuse_existing
from reot_mm.runtime.config_parts import as_list
from reot_mm.runtime.configs import scores_val_as_test, with_test_set
from reot_mm.runtime.data_hook import caveats
from reot_mm.runtime.isolation import isolated
from reot_mm.workflows.progress import TerminalReporter

from .data import (
    names_set,
    read_weights,
    stored_counts,
    training_counts,
    unlabelled_logits,
    validate_on,
    validation_logits,
)
from .model import TrainedModel

STRENGTHS = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.25, 1.5)
# --tune-on raises the first of these that the evaluator gives.
TUNING_METRICS = ("segm_AP", "segm_mAP", "bbox_AP", "bbox_mAP", "mAP", "top1")
FEW_IMAGES_A_CLASS = 5


@dataclass(frozen=True)
class Request:
    """The flags of ``reot rebalance``."""

    fit_on: str | None = None
    strength: float | None = None
    tune_on: str | None = None
    class_mix: str = "uniform"
    class_counts: Path | None = None
    model_prior: str | None = None
    score: bool = True


@dataclass(frozen=True)
class Outcome:
    record: dict[str, Any]  # as stored in the checkpoint
    before: dict[str, float]  # on the test set; empty where it was not scored
    after: dict[str, float]


def rebalance(
    cfg: Config, checkpoint: str, out: Path, request: Request, tell: Callable[[str], None] = print
) -> Outcome:
    refuse_existing(out)
    if request.class_mix == "estimate" and not request.fit_on:
        raise BadValue("--class-mix estimate needs images to estimate from. Add --fit-on.")
    if request.model_prior and request.class_mix != "estimate":
        raise BadValue("--model-prior only serves --class-mix estimate. Leave it out.")
    if request.class_counts and request.fit_on and request.class_mix != "estimate":
        tell("--class-counts is ignored: --fit-on measures the bias on the images.")
    if request.tune_on and not cfg.get("val_dataloader"):
        raise BadValue("--tune-on needs the config's val_dataloader. Add it, or give --strength.")
    cfg = with_test_set(cfg)
    if request.tune_on not in (None, "val"):
        validate_on(cfg, Path(request.tune_on))

    with tempfile.TemporaryDirectory() as work_dir, isolated():
        trained = TrainedModel(cfg, checkpoint, work_dir)
        offsets, record = (_fitted if request.fit_on else _from_counts)(trained, request, tell)
        record |= {"source": Path(checkpoint).name, "offsets": offsets.tolist()}
        with trained.shifted(offsets):
            trained.save(out, record)  # first, so that a fault in scoring loses nothing
        tell(f"Wrote {out}")
        if not (request.score and _has_labelled_test_set(trained, tell)):
            return Outcome(record, {}, {})
        used = (request.fit_on, request.tune_on, "val" if record.get("calibrated") else None)
        if any(names_set(trained, "test", source) for source in filter(None, used)):
            tell("The correction was made on the test images, so their scores are optimistic.")
        before = trained.score("test")
        for sentence in caveats(trained.runner, "test"):
            tell(sentence)
        with trained.shifted(offsets):
            after = trained.score("test")
            if scores_val_as_test(cfg) and trained.family.has_background:
                trained.save(out, record, after)
        return Outcome(record, before, after)


def _fitted(
    trained: TrainedModel, request: Request, tell: Callable[[str], None]
) -> tuple[Tensor, dict[str, Any]]:
    """Measures the bias that is left, so it cannot correct a model twice."""
    if trained.family.has_background:
        raise BadValue("--fit-on is for classifiers. Give a detector --strength or --tune-on.")
    estimating, corrected = request.class_mix == "estimate", trained.training_correction()
    if estimating and corrected and not request.model_prior:
        raise BadValue(
            f"The model was trained with {corrected}, so the class mix that it expects is not "
            "known. Give --model-prior: uniform after full RE-OT or Balanced Softmax."
        )
    mix: Any = None if estimating else _given_mix(trained, request)
    logits = unlabelled_logits(trained, str(request.fit_on), TerminalReporter())
    tell(
        f"Fitted on {len(logits)} images of {request.fit_on}, without their labels, assuming that "
        f"their class mix is: {request.class_mix}."
    )
    if len(logits) < FEW_IMAGES_A_CLASS * trained.num_classes:
        tell(f"That is under {FEW_IMAGES_A_CLASS} images per class, so the correction is noisy.")
    if estimating:
        return _estimated(trained, request, logits, tell)
    shares = as_shares("--class-mix", mix, logits).tolist()
    record = {"method": "sinkhorn", "images": len(logits), "class_mix": shares}
    return sinkhorn_offsets(logits, mix), record


def _estimated(
    trained: TrainedModel, request: Request, logits: Tensor, tell: Callable[[str], None]
) -> tuple[Tensor, dict[str, Any]]:
    uniform = request.model_prior == "uniform"
    needs_counts = request.class_counts or not uniform
    counts = _counts(trained, request) if needs_counts else stored_counts(trained)
    if not counts:
        tell(
            "The checkpoint has no training counts. With --class-counts, smaller shifts are found."
        )
    shares = class_shares(counts) if counts else None
    if labelled := validation_logits(trained, str(request.fit_on)):
        tell(f"Calibrated on the {len(labelled[1])} labelled images of the validation set.")
    else:
        tell("No other images have labels to calibrate with, so only a large shift is corrected.")
    found = correct_for_class_mix(
        logits, None if uniform else shares, train_shares=shares, labelled=labelled
    )
    if not found.shifted:
        tell("The images show no clear shift of the class mix, so the model stays as it is.")
    elif labelled and not found.calibrated:
        tell("Those are too few, or lack most classes, so the correction is made without them.")
    record = {"method": "estimate", "images": len(logits), "class_mix": found.class_mix.tolist()}
    return found.offsets, record | {"calibrated": found.calibrated}


def _from_counts(
    trained: TrainedModel, request: Request, tell: Callable[[str], None]
) -> tuple[Tensor, dict[str, Any]]:
    """Post-hoc logit adjustment; for a detector, NorCal (Pan et al. 2021)."""
    corrected = trained.training_correction()
    if corrected and (trained.family.has_background or request.strength is None):
        raise BadValue(
            f"The model was trained with {corrected}, so the training counts would correct it "
            "twice. If it was not, give the --loss that trained it. If it was: "
            + (
                "use it as it is."
                if trained.family.has_background
                else "use --fit-on, or give the --strength that you want in all."
            )
        )
    if trained.family.has_background and request.class_mix != "uniform":
        raise BadValue("--class-mix is for classifiers. Leave it out.")
    if trained.family.has_background and request.strength is None and not request.tune_on:
        raise BadValue("A detector needs --strength, such as 0.6, or --tune-on to choose one.")
    counts = _counts(trained, request)
    shares = class_shares(counts)
    if trained.family.has_background:
        if any(0 < count < 1 for count in counts) and max(counts) <= 1:
            raise BadValue(
                "A detector's --class-counts must be counts, not shares, such as [50, 7]."
            )
        direction = -torch.tensor(counts).clamp(min=1).log()
    else:
        direction = (
            as_shares("--class-mix", _given_mix(trained, request), shares).log() - shares.log()
        )
    if direction.max() - direction.min() < 1e-6:
        raise BadValue("Training already drew the wanted class mix, so the counts correct nothing.")

    trained_in = trained.training_offsets(counts) if corrected else torch.zeros(())
    if trained_in is None or not trained_in.isfinite().all():
        raise BadValue(
            f"The model was trained with {corrected}, whose correction is no known strength of the "
            "prior, so no other can be set. Use --fit-on, which measures what is left."
        )

    record: dict[str, Any] = {"method": "counts", "class_counts": counts}
    if request.tune_on:
        strength = _best_strength(trained, direction, tell)
        record["tuned_on"] = Path(request.tune_on).name
    else:
        strength = 1.0 if request.strength is None else check_range("--strength", request.strength)
    tell(f"Corrected by the training counts, at strength {strength:g}.")
    if corrected:
        tell(f"What training with {corrected} had corrected is taken back first.")
    if trained.family.has_background and strength > 0:
        tell("Scores fall, most for frequent classes: choose your score threshold again.")
    return strength * direction + trained_in, record | {"strength": strength}


def _best_strength(trained: TrainedModel, direction: Tensor, tell: Callable[[str], None]) -> float:
    scores: dict[float, float] = {}
    for strength in STRENGTHS:
        with trained.shifted(strength * direction):
            figures = trained.score("val")
        keys = [key for name in TUNING_METRICS for key in figures if key.endswith(f"/{name}")]
        if scores and not keys:  # the stock metrics give nothing when no detection is left
            break
        if not keys:
            raise BadValue(f"--tune-on needs one of {', '.join(TUNING_METRICS)}. Give --strength.")
        scores[strength] = figures[keys[0]]
        tell(f"strength {strength:<4g} {keys[0]} {scores[strength]:.4f} on the tuning set")
    return max(scores, key=scores.__getitem__)


def _counts(trained: TrainedModel, request: Request) -> list[float]:
    if request.class_counts:
        return read_weights(request.class_counts, trained.num_classes)
    return training_counts(trained)


def _given_mix(trained: TrainedModel, request: Request) -> list[float] | None:
    if request.class_mix == "uniform":
        return None
    return read_weights(Path(request.class_mix), trained.num_classes)


def _has_labelled_test_set(trained: TrainedModel, tell: Callable[[str], None]) -> bool:
    metrics = as_list(trained.cfg.get("test_evaluator"))
    if not metrics or any(metric.get("format_only") for metric in metrics):
        tell("Not scored: the config has no test set with labels.")
        return False
    try:
        sample = trained.runner.test_dataloader.dataset.get_data_info(0)
    except FileNotFoundError as error:
        tell(f"Not scored: the test set is not here ({error}).")
        return False
    if not sample.keys() & {"gt_label", "instances"}:
        tell("Not scored: the test set has no labels.")
        return False
    return True
