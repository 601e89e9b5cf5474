import platform
from argparse import ArgumentParser, Namespace

from reot_mm.environment import JOBS, describe_machine, find_fault, job_faults, stack
from reot_mm.version import __version__


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 when no job can run."


def run(arguments: Namespace) -> int:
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
    return 1 if all(faults.values()) else 0
