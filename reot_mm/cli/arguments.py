"""Arguments that several subcommands share."""

import os
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from reot_mm.choices import TRACKERS

if TYPE_CHECKING:
    from mmengine.config import Config

    from reot_mm.api import Model
    from reot_mm.api.testing import Evaluation

LOSS_HELP = (
    "NAME or NAME:key=value,key=value, such as reot, balanced_softmax, or `stock` for the model's "
    "usual loss. A name with + is added to a loss, as in reot+paste. `help` lists a model's names."
)


class _Settings(Action):
    def __call__(self, *arguments: Any, **named: Any) -> None:
        from mmengine.config import DictAction

        DictAction(self.option_strings, self.dest)(*arguments, **named)


def seed(text: str) -> int:
    if not 0 <= int(text) < 2**32:
        raise ArgumentTypeError(f"a seed is from 0 to {2**32 - 1}, got {text}")
    return int(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def add_cfg_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=_Settings,
        metavar="KEY=VALUE",
        help='override settings, such as train_cfg.max_epochs=2 or key="[a,b]"',
    )


def add_speed_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--amp", action="store_true", help="mixed precision, on a GPU")
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="scale the learning rate if the total batch size is not the config's",
    )


def add_tracker(parser: ArgumentParser) -> None:
    parser.add_argument("--track", choices=TRACKERS, help="also log to this experiment tracker")


def add_no_fixed_ap(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--no-fixed-ap",
        dest="fixed_ap",
        action="store_false",
        help="detectors: save time by skipping fixed AP (AP with no score threshold or limit)",
    )


def add_checkpoint(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", nargs="?", help="a .pth file; by default the run's last")


def add_trained_model(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="the folder of a run; or a config, and then a checkpoint")
    add_checkpoint(parser)
    parser.add_argument("--loss", help="the --loss that the checkpoint was trained with")
    add_cfg_options(parser)


def add_run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, a shipped name, or the folder of a run")
    parser.add_argument("--work-dir", help="for logs and checkpoints; work_dirs/CONFIG by default")
    parser.add_argument("--loss", help=f"swap the config's loss: {LOSS_HELP}")
    add_cfg_options(parser)
    parser.add_argument("--verbose", action="store_true", help="print the whole log")
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started this process, when training on several GPUs",
    )
    parser.add_argument(
        "--local_rank", "--local-rank", type=int, default=0, help="set by torch's old launcher"
    )


def trained_config(arguments: Namespace) -> "tuple[Config, str]":
    from reot_mm.workflows.work_folder import trained_model

    return trained_model(
        arguments.config, arguments.checkpoint, arguments.loss, arguments.cfg_options
    )


def loaded_model(arguments: Namespace) -> "Model":
    from reot_mm.api import load

    return load(
        arguments.config,
        arguments.checkpoint,
        loss=arguments.loss,
        cfg_options=arguments.cfg_options,
    )


def flags(arguments: Namespace, *left_out: str) -> dict[str, Any]:
    """As the keywords of the API's function. The device is already chosen for the process."""
    return {key: x for key, x in vars(arguments).items() if key not in (*left_out, "device")}


def print_summary(scored: "Evaluation") -> None:
    if scored.report:
        print(*scored.summary, f"See the mistakes in {os.path.relpath(scored.report)}.", sep="\n")


def join_ranks(arguments: Namespace) -> None:
    if arguments.launcher == "pytorch":  # torch's old launcher gives it only as a flag
        os.environ.setdefault("LOCAL_RANK", str(arguments.local_rank))


def add_encoder(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--encoder",
        metavar="NAME|FOLDER|none",
        help="the vision-language model that reads pictures and names; default: SigLIP 2, unless "
        "--backbone is given",
    )


def add_about(parser: ArgumentParser) -> None:
    parser.add_argument("--about", metavar="TEXT", help='what all the classes are: "a plant leaf"')


def add_reader(parser: ArgumentParser) -> None:
    """For the commands that describe pictures as the default model does."""
    parser.add_argument("--backbone", help="the pretrained timm model that looks at the images")
    add_encoder(parser)
    add_about(parser)
    parser.add_argument(
        "--image-size", type=positive, metavar="PIXELS", help="the side of an image or crop for it"
    )
