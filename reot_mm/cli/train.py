from argparse import ArgumentParser, Namespace

from reot_mm.engine.launch import build_runner, enable_amp, enable_auto_scale_lr, resume_from

from .arguments import add_run_arguments, run_config


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from a checkpoint; without one, from the work folder's latest",
    )
    parser.add_argument("--amp", action="store_true", help="mixed precision, on a GPU")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate by the batch size"
    )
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
    build_runner(cfg).train()
