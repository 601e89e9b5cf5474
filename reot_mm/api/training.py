"""``train``."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reot_mm.runtime.launch import enable_amp, enable_auto_scale_lr, resume_from
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.workflows.runners import LastScores, run_config
from reot_mm.workflows.terminal import terminal_runner

from .calls import Device, PathLike, call


@dataclass(frozen=True)
class TrainedRun:
    """What ``train`` has made.

    Attributes:
        config: As the run saved it, with its loss and options. Give this one to ``load``.
        checkpoint: The last one; None if the config saves none.
        metrics: Of the last validation, as fractions or percent like the log's. Empty without one.
        work_dir: The folder of both, and of the logs.
    """

    config: Path
    checkpoint: Path | None
    metrics: dict[str, float]
    work_dir: Path


def train(
    config: PathLike,
    *,
    work_dir: PathLike | None = None,
    loss: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    resume: bool | PathLike = False,
    validate: bool = True,
    amp: bool = False,
    auto_scale_lr: bool = False,
    device: Device = "auto",
    verbose: bool = False,
    launcher: str = "none",
) -> TrainedRun:
    """Train a model, printing its progress.

    Args:
        config: A file, or the name of a shipped config.
        work_dir: For logs and checkpoints; ``work_dirs/CONFIG`` by default.
        loss: Swap the config's loss, as in ``"reot:gamma=1"`` or ``"stock+repeat_factors"``.
        cfg_options: Settings to override, such as ``{"train_cfg.max_epochs": 2}``.
        resume: Continue from the work folder's latest checkpoint, if it has one; or from this one.
        validate: Score the validation set as the config says.
        amp: Mixed precision, on a GPU.
        auto_scale_lr: Scale the learning rate if the total batch size is not the config's.
        device: ``"cpu"`` uses the CPU even if there is a GPU.
        verbose: Print the whole log.
        launcher: What started this process, if it is one of several: pytorch, slurm or mpi.
    """
    with call(device):
        cfg = run_config(config, loss, cfg_options, work_dir, launcher)
        if amp:
            enable_amp(cfg)
        if auto_scale_lr:
            enable_auto_scale_lr(cfg)
        if resume:
            resume_from(cfg, "auto" if resume is True else str(resume))
        if not validate:
            cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        with terminal_runner(cfg, verbose) as runner:
            runner.register_hook(last := LastScores())
            runner.train()
        folder = Path(runner.work_dir)
        # Another rank may look before the first has written it.
        checkpoint = latest_checkpoint(folder) if runner.rank == 0 else None
    saved = folder / Path(cfg.filename).name
    return TrainedRun(saved, Path(checkpoint) if checkpoint else None, last.scores, folder)
