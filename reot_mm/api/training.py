"""``train`` and ``fit_namer``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mmengine import dist
from mmengine.config import Config

from reot_mm.data.origin import check_unchanged
from reot_mm.features.language import encoder_setting
from reot_mm.reports.run import REPORT, next_command
from reot_mm.runtime.launch import enable_amp, enable_auto_scale_lr, resume_from
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.runtime.run_folder import VALIDATED
from reot_mm.runtime.threshold_hook import best_threshold
from reot_mm.runtime.tracking import Tracker, check_tracker, tracked
from reot_mm.workflows.all_labels import (
    keep_threshold,
    on_all_labels,
    put_in_place,
)
from reot_mm.workflows.naming import add_namer
from reot_mm.workflows.run_scores import RunScores, ScoreKeeper
from reot_mm.workflows.runners import run_config
from reot_mm.workflows.terminal import terminal_runner
from reot_mm.workflows.work_folder import (
    config_of_run,
    keep_its_start,
    model_to_refit,
    read_as_trained,
)

from .calls import Device, PathLike, as_path, call
from .testing import Evaluation, evaluation

ON_ALL_LABELS = (
    f"These scores are of the model in {VALIDATED}/, which did not train on the validation set. "
    "The folder's own model then trained on that too, and has no score."
)


@dataclass(frozen=True, repr=False)
class TrainedRun(Evaluation):
    """What ``train`` has made. The fields of ``test``'s result are of its last validation.

    Attributes:
        config: As the run saved it, with its loss and options. Give this one to ``load``.
        checkpoint: The last one; None if the config saves none.
        work_dir: The folder of both, and of the logs.
        next_command: One to try the model with.
    """

    config: Path
    checkpoint: Path | None
    work_dir: Path
    next_command: str = ""

    def __repr__(self) -> str:
        return " ".join([f"<TrainedRun in {self.work_dir}.", *self.summary[:2]]) + ">"


def train(
    config: PathLike,
    *,
    work_dir: PathLike | None = None,
    loss: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    resume: bool | PathLike = False,
    validate: bool = True,
    all_labels: bool = False,
    amp: bool = False,
    auto_scale_lr: bool = False,
    track: Literal["tensorboard", "mlflow", "wandb"] | None = None,
    device: Device = "auto",
    verbose: bool = False,
    launcher: str = "none",
) -> TrainedRun:
    """Train a model, printing its progress.

    Args:
        config: A file, or the name of a shipped config; or, to resume it, the folder of a run.
        work_dir: For logs and checkpoints; ``work_dirs/CONFIG`` by default.
        loss: Swap the config's loss, as in ``"reot:gamma=1"`` or ``"stock+repeat_factors"``.
        cfg_options: Settings to override, such as ``{"train_cfg.max_epochs": 2}``.
        resume: Continue from the work folder's latest checkpoint, if it has one; or from this one.
        validate: Score the validation set as the config says.
        all_labels: Then train again on the validation set too, and keep the threshold. The scores
            are those of the first model, which moves to ``validated`` in the folder.
        amp: Mixed precision, on a GPU.
        auto_scale_lr: Scale the learning rate if the total batch size is not the config's.
        track: Also log to this tracker, whose local files go into the work folder.
        device: ``"cpu"`` uses the CPU even if there is a GPU.
        verbose: Print the whole log.
        launcher: What started this process, if it is one of several: pytorch, slurm or mpi.
    """
    with call(device):
        if Path(config).is_dir():
            resume = resume or not work_dir
            config, work_dir = config_of_run(Path(config)), work_dir or config
        cfg = run_config(config, loss, cfg_options, work_dir, launcher)
        if amp:
            enable_amp(cfg)
        if auto_scale_lr:
            enable_auto_scale_lr(cfg)
        if isinstance(resume, bool):
            keep_its_start(cfg, may_move=not work_dir, to_resume=resume)
        if not validate:
            cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        if resume:
            resume_from(cfg, "auto" if resume is True else str(resume))
        if not cfg.get("resume"):
            check_unchanged(Path(cfg.filename))
        elif cfg.get("load_from"):
            read_as_trained(cfg, cfg.load_from)
        tracker = Tracker(check_tracker(track), cfg.work_dir, loss or "") if track else None
        again = on_all_labels(cfg) if all_labels else None  # now, since it may refuse
        folder, scores = _train(cfg, verbose, tracker, must_score=all_labels)
        found = evaluation(scores, folder / REPORT, "The model after its last step.")
        saved, checkpoint = folder / Path(cfg.filename).name, None
        if again:
            _train_on_all(again, scores, bool(cfg.get("resume")), verbose, tracker)
        if dist.is_main_process():  # another rank may look before the first has written anything
            if again:
                put_in_place(saved)
                found = evaluation(scores, folder / REPORT, ON_ALL_LABELS)
                found.summary.append(ON_ALL_LABELS)
            checkpoint = as_path(latest_checkpoint(folder))
    files = {"config": saved, "checkpoint": checkpoint, "work_dir": folder}
    return TrainedRun(**vars(found), **files, next_command=next_command(scores, folder))  # type: ignore[arg-type]


def _train(
    cfg: Config, verbose: bool, tracker: Tracker | None, must_score: bool = False
) -> tuple[Path, RunScores | None]:
    with terminal_runner(cfg, verbose) as runner:
        runner.register_hook(keeper := ScoreKeeper(), "LOWEST")
        name = f"{(tracker and tracker.run) or Path(cfg.filename).stem}, seed {runner.seed}"
        with tracked(runner, tracker and tracker._replace(run=name)):
            runner.train()
        if must_score and not keeper.last:  # it had finished before
            runner.val_loop.run()
    return Path(runner.work_dir), keeper.last


def _train_on_all(
    cfg: Config, scores: RunScores | None, resume: bool, verbose: bool, tracker: Tracker | None
) -> None:
    if resume:
        resume_from(cfg)
    folder, _ = _train(cfg, verbose, tracker)
    value = best_threshold(scores.metrics) if scores else None
    if dist.is_main_process() and value and (checkpoint := latest_checkpoint(folder)):
        keep_threshold(cfg, Path(checkpoint), value)


def fit_namer(
    config: PathLike,
    checkpoint: PathLike | None = None,
    *,
    out: PathLike,
    strength: float | None = None,
    backbone: str | Sequence[str] | None = None,
    encoder: PathLike | None = None,
    about: str | None = None,
    loss: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    device: Device = "auto",
) -> TrainedRun:
    """Fit an R-CNN's namer to the config's training set, and keep its detector. ``reot namer``.

    Args:
        config, checkpoint: As in ``load``.
        out: A new folder, which ``load`` takes.
        strength: Of the prior: 0 follows the training counts, and 1 treats all classes alike.
        backbone: The timm models that read the crops.
        encoder, about: As in ``init``.
        loss, cfg_options, device: As in ``load``.
    """
    given: dict[str, Any] = {"strength": strength, "backbone": backbone, "about": about}
    settings = {name: value for name, value in given.items() if value is not None}
    with call(device):
        settings |= {"encoder": encoder_setting(str(encoder))} if encoder else {}
        cfg, weights = model_to_refit(config, checkpoint, loss, cfg_options)
        check_unchanged(Path(cfg.filename))
        return TrainedRun(
            {}, [], [], None, *add_namer(cfg, weights, Path(out), settings), Path(out)
        )
