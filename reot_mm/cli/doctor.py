import platform
import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from reot_mm.version import __version__


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--train", action="store_true", help="also train tiny models on this machine: two minutes"
    )
    parser.epilog = "The exit status is 1 when no job can run, or a trial of --train fails."


def run(arguments: Namespace) -> int:
    from reot_mm.environment import JOBS, describe_machine, find_fault, job_faults, stack

    print(f"reot-mm {__version__}, Python {platform.python_version()}, {stack()} stack")
    if not (find_fault("torch") or find_fault("mmengine")):
        from reot_mm.runtime.configs import SHIPPED

        print("torch {torch}, mmengine {mmengine}, {device}".format_map(describe_machine()))
        print(f"shipped configs: {SHIPPED}")
    faults = {job: job_faults(job) for job in JOBS}
    for job, found in faults.items():
        print(f"{'NO ' if found else 'yes'}  {job}")
        for fault in found:
            print(f"       {fault.cause}\n       fix: {fault.fix}")
    if not find_fault("mmcv.ops"):
        from reot_mm.operators import uses_stand_ins

        print("mmcv's operators:", "from torchvision" if uses_stand_ins() else "compiled")
    if all(faults.values()):
        return 1
    return _train() if arguments.train else 0


def _train() -> int:
    from reot_mm.workflows.installation_check import check_installation

    faults = []
    with tempfile.TemporaryDirectory() as folder:
        for title, fault in check_installation(Path(folder)):
            print(f"NO   {title}\n       {fault}" if fault else f"yes  {title}", flush=True)
            faults.append(fault)
    if not faults:
        print("NO   Nothing was trained: that needs detection or image classification.")
    return 1 if any(faults) or not faults else 0
