"""The ``reot`` command. Each subcommand is a module with ``add_arguments`` and ``run``.

Those import nothing slow before they run, so that ``--help`` and a refused flag answer at once.
"""

import argparse
import errno
import importlib
import io
import signal
import sys
import warnings
from collections.abc import Sequence

import reot_mm
from reot_mm.errors import Refusal, is_out_of_memory, message_of
from reot_mm.version import __version__

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
COMMANDS = {
    "demo": "train a small Mask R-CNN with and without RE-OT; needs no download",
    "inspect": "count a dataset's classes, and list the problems in its files",
    "label": "draft labels for unlabelled images or objects, from the classes' names or examples",
    "audit": "look for wrong labels and copies, on a page that takes your decisions",
    "init": "write a ready-to-train config for your dataset",
    "train": "train a model",
    "test": "score a checkpoint",
    "compare": "train several methods or configs over several seeds, and report which is best",
    "score": "score a COCO or LVIS results file, or compare two; needs no model",
    "rebalance": "make a trained model favour frequent classes less, without training again",
    "namer": "fit a trained R-CNN a second stage that classifies each object from its crop",
    "predict": "run a trained model on new images or molecules, or find what to label next",
    "export": "write a model that runs without this plugin, or in ONNX Runtime",
    "doctor": "check the installation, and say how to fix what is missing",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser(prog="reot", description="RE-OT for OpenMMLab.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands = {
        name: subparsers.add_parser(name, help=text, description=text)
        for name, text in COMMANDS.items()
    }
    name = parser.parse_args(argv[:1]).command
    module = importlib.import_module(f"reot_mm.cli.{name}")
    module.add_arguments(commands[name])
    if name not in ("inspect", "init", "score"):
        commands[name].add_argument(
            "--device",
            choices=["auto", "cpu"],
            default="auto",
            help="cpu: use the CPU even if there is a GPU",
        )
    arguments = commands[name].parse_intermixed_args(argv[1:])
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")  # mmengine's, at every start
    try:
        reot_mm._register()
        if name != "doctor":  # which must start in a broken environment
            importlib.import_module("reot_mm.api")
    except ImportError as error:
        print(f"reot {name} cannot start: {error}. `reot doctor` has the fix.", file=sys.stderr)
        return 1
    if getattr(arguments, "device", None) == "cpu":
        from reot_mm.patches import force_cpu

        force_cpu()
    if isinstance(sys.stdout, io.TextIOWrapper):  # for a name that the terminal has no letters for
        sys.stdout.reconfigure(errors="backslashreplace")
    if name in ("compare", "demo"):  # they must stop their workers when they are stopped
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return module.run(arguments) or 0
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except Exception as error:
        of_a_file = isinstance(error, OSError) and (error.filename or error.errno in DISK_FULL)
        if not (isinstance(error, Refusal) or of_a_file or is_out_of_memory(error)):
            raise  # a bug keeps its traceback
        print(f"reot {name}: {message_of(error)}", file=sys.stderr)
        return 1
