import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from reot_mm.runtime.launch import enable_amp, enable_auto_scale_lr, resume_from
from reot_mm.runtime.recovery import latest_checkpoint
from reot_mm.runtime.terminal import terminal_runner
from reot_mm.tasks import task_of

from .arguments import add_run_arguments, add_speed_flags, run_config


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from a checkpoint; without one, from the work folder's latest",
    )
    add_speed_flags(parser)
    parser.add_argument("--no-validate", action="store_true", help="skip validation")


def run(arguments: Namespace) -> None:
    cfg = run_config(arguments)
    if arguments.amp:
        enable_amp(cfg)
    if arguments.auto_scale_lr:
        enable_auto_scale_lr(cfg)
    if arguments.resume:
        resume_from(cfg, arguments.resume)
    if arguments.no_validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    with terminal_runner(cfg, task_of(cfg).headlines, arguments.verbose) as runner:
        runner.train()
    if runner.rank == 0 and (checkpoint := latest_checkpoint(runner.work_dir)):
        saved = Path(runner.work_dir, Path(cfg.filename).name)
        words = [
            os.path.relpath(each) if "://" not in str(each) else each
            for each in (saved, checkpoint)
        ]
        print(f"The checkpoint is {words[1]}. Next:\n  reot test {shlex.join(map(str, words))}")
