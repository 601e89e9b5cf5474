"""Runs jobs side by side, each in a process of its own, so that one failure loses no other."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from joblib import cpu_count
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TaskID, TimeElapsedColumn

from reot_mm.errors import BadValue
from reot_mm.files import write_text
from reot_mm.patches import DEVICE_VARIABLE
from reot_mm.runtime.config_source import config_source
from reot_mm.runtime.tracking import Tracker

from .fingerprints import Fingerprints
from .runs import PROGRESS, STOPPED, Run, is_finished

ATTEMPT = "=== A new attempt ===\n"
LAST_BYTES = 2**16  # of the progress file: more than any two lines


@dataclass
class _Job:
    run: Run
    process: subprocess.Popen
    slot: dict[str, str]
    bar: TaskID
    task: str = "trained"
    quarters_told: int = 0


def plan_slots(jobs: int | None, ranks: int = 1) -> list[dict[str, str]]:
    """The environment of each job that may run at once: by default a GPU, or a core, a rank."""
    forced = os.environ.get(DEVICE_VARIABLE) == "cpu"
    gpus = [str(index) for index in range(0 if forced else torch.cuda.device_count())]
    if gpus and "CUDA_VISIBLE_DEVICES" in os.environ:
        gpus = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[: len(gpus)]
    if 0 < len(gpus) < ranks:
        raise BadValue(f"--gpus-per-run is {ranks}, and this machine shows {len(gpus)}. Lower it.")
    shares = [",".join(gpus[i : i + ranks]) for i in range(0, len(gpus) - ranks + 1, ranks)]
    cores = cpu_count()  # unlike os.cpu_count, it knows a container's limit
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    given = int(asked) if asked.isdecimal() else 0
    jobs = jobs or len(shares) or max(1, cores // ranks // (given or 1))
    threads = str(given or max(1, cores // jobs // ranks))
    return [
        {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
        | ({"CUDA_VISIBLE_DEVICES": shares[index % len(shares)]} if shares else {})
        for index in range(jobs)
    ]


def finish_runs(
    runs: Sequence[Run],
    prints: Fingerprints,
    jobs: int | None,
    fixed_ap: bool,
    console: Console,
    tracker: Tracker | None = None,
) -> None:
    """Train the runs that have no result yet. A run that fails is left without one."""
    unfinished = [run for run in runs if not is_finished(run.result(), fixed_ap)]
    waiting = list({run.folder: run for run in unfinished}.values())
    # Later stages come last, so that none holds a place while it waits for its first.
    waiting.sort(key=lambda run: len(run.plan.stages))
    if kept := len(runs) - len(unfinished):
        console.print(f"{kept} of {len(runs)} runs are already finished.")
    free = plan_slots(jobs, runs[0].plan.ranks)
    active: list[_Job] = []
    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as progress:
        overall = progress.add_task("all runs", total=len(waiting))
        try:
            while waiting or active:
                while waiting and free:
                    run, slot = waiting.pop(0), free.pop(0)
                    bar = progress.add_task(escape(_title(run)), total=1)
                    active.append(
                        _Job(run, _start(run, prints, slot, fixed_ap, tracker), slot, bar)
                    )
                time.sleep(0.2)
                for job in list(active):
                    if job.process.poll() is None:
                        _show_progress(job, progress)
                        continue
                    active.remove(job)
                    free.append(job.slot)
                    progress.remove_task(job.bar)
                    progress.advance(overall)
                    console.print(_outcome(job), markup=False, highlight=False, soft_wrap=True)
        finally:
            for job in active:
                job.process.terminate()
                job.process.wait()


def _title(run: Run) -> str:
    return f"{run.method}, seed {run.seed}"


def _start(
    run: Run, prints: Fingerprints, slot: dict[str, str], fixed_ap: bool, tracker: Tracker | None
) -> subprocess.Popen:
    planned = {"plan": run.plan.to_dict(), "seed": run.seed, "known": list(prints.known.items())}
    planned["tracker"] = tracker and list(tracker._replace(run=_title(run)))
    write_text(run.folder / "planned.py", config_source(planned))
    (run.folder / PROGRESS).write_bytes(b"")
    command = [sys.executable, "-m", "reot_mm.workflows.compare.worker", str(run.folder)]
    command += [] if fixed_ap else ["--no-fixed-ap"]
    with (run.folder / "output.log").open("ab", buffering=0) as log:
        log.write(ATTEMPT.encode())
        return subprocess.Popen(
            command, env=os.environ | slot, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )


def _show_progress(job: _Job, progress: Progress) -> None:
    with (job.run.folder / PROGRESS).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - LAST_BYTES))
        whole_lines = file.read().split(b"\n")[:-1]
    task, done = json.loads(whole_lines[-1]) if whole_lines else (job.task, 0)
    say = partial(progress.console.print, markup=False, highlight=False, soft_wrap=True)
    if task != job.task:
        job.task, job.quarters_told = task, 0
        progress.reset(job.bar)
        if task != "trained":
            say(f"{_title(job.run)}: {task}")
    progress.update(job.bar, completed=done)
    if not progress.console.is_terminal and int(4 * done) > job.quarters_told:  # logs show no bars
        job.quarters_told = int(4 * done)
        say(f"{_title(job.run)}: {done:.0%} {'trained' if task == 'trained' else 'done'}")


def _outcome(job: _Job) -> str:
    if result := job.run.result():
        return f"{_title(job.run)}: finished in {result['seconds']:.0f} s"
    log = job.run.folder / "output.log"
    status = job.process.returncode
    cause = f"killed by signal {-status}" if status < 0 else _cause(log)
    return f"{_title(job.run)}: FAILED, {cause}\n  See {log}"


def _cause(log: Path) -> str:
    text = log.read_text(encoding="utf-8", errors="replace").rpartition(ATTEMPT)[2].strip()
    _, stopped, cause = text.partition(STOPPED)  # of several ranks, the first to fail knows best
    return cause.partition("\n")[0] if stopped else text.rpartition("\n")[2]
