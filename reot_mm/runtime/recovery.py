"""What lets a killed run go on as if it had not been: whole checkpoints, and its random state."""

import copy
import functools
import random
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import dist
from mmengine.hooks import CheckpointHook, Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from reot_mm.checks import warn
from reot_mm.errors import FileFault, MissingFile
from reot_mm.files import remove_abandoned, written_whole

from .checkpoints import CHECKPOINT_FORMAT, our_entry


@HOOKS.register_module()
class WholeCheckpointHook(CheckpointHook):
    """``CheckpointHook``, but a file appears whole or not at all, before an old one goes.

    The stock hook deletes first, and writes in place.
    """

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        if runner.rank == 0:  # another would take what this one is writing for abandoned
            remove_abandoned(Path(self.out_dir))

    def after_train_iter(self, runner: Runner, *arguments: Any, **named: Any) -> None:
        with self._safely(runner):
            super().after_train_iter(runner, *arguments, **named)

    def after_train_epoch(self, runner: Runner) -> None:
        with self._safely(runner):
            super().after_train_epoch(runner)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        with self._safely(runner):
            super().after_val_epoch(runner, metrics)

    @contextmanager
    def _safely(self, runner: Runner) -> Iterator[None]:
        backend = getattr(self, "file_backend", None)  # unset when only validating
        if backend is None or "://" in str(self.out_dir):  # an object store writes whole files
            yield
            return
        outdated: list[str] = []
        written: set[Path] = set()
        self.file_backend = copy.copy(backend)
        self.file_backend.remove = outdated.append
        runner.save_checkpoint = functools.partial(_save_whole, runner.save_checkpoint, written)
        try:
            yield
        finally:
            self.file_backend = backend
            del runner.save_checkpoint
        for path in outdated:
            if Path(path) not in written:  # a new best checkpoint can have the old one's name
                backend.remove(path)


def _save_whole(
    save: Callable, written: set[Path], out_dir: str, filename: str, *rest: Any, **named: Any
) -> None:
    if not dist.is_main_process():  # it writes nothing, but may take part in gathering
        return save(out_dir, filename, *rest, **named)
    written.add(path := Path(out_dir, filename))
    try:
        with written_whole(path) as partial:
            save(out_dir, partial.name, *rest, **named)
    except OSError as error:
        raise FileFault(
            f"Could not write {path}: {error.strerror or error}. Earlier checkpoints are whole. "
            "Free some space or fix the folder's permissions, then resume."
        ) from None


def latest_checkpoint(folder: str | Path) -> str | None:
    """The newest whole checkpoint of a work folder, also of one that has been moved."""
    pointer = Path(folder, "last_checkpoint")
    named = pointer.read_text().strip() if pointer.exists() else ""
    if "://" in named:
        return named
    steps = [*Path(folder).glob("epoch_*.pth"), *Path(folder).glob("iter_*.pth")]
    steps.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
    pointed = [Path(folder, Path(named).name), Path(named)] if named else []
    for path in dict.fromkeys(path.absolute() for path in pointed + steps if path.is_file()):
        if zipfile.is_zipfile(path):  # its directory is written last
            return str(path)
        warn(f"{path} is not whole. Looking for an earlier one.")
    if pointer.exists() or steps:
        raise MissingFile(
            f"{folder} has been trained in, but holds no whole checkpoint. Delete that folder "
            "to train again."
        )
    return None


@HOOKS.register_module()
class RandomStateHook(Hook):
    """Each epoch starts from the random state in which the last ended, also after a resume."""

    def __init__(self) -> None:
        self._by_rank: list[dict[str, Any]] = []

    def after_train_epoch(self, runner: Runner) -> None:
        self._by_rank = dist.all_gather_object(random_state())

    def before_train_epoch(self, runner: Runner) -> None:
        # Validation comes after the checkpoint and draws numbers too, so this undoes it.
        if runner.epoch > 0 and len(self._by_rank) == runner.world_size:
            _set_random_state(self._by_rank[runner.rank])
        self._by_rank = []

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self._by_rank:
            checkpoint["reot_random_state"] = {
                "format": CHECKPOINT_FORMAT,
                "by_rank": self._by_rank,
            }

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._by_rank = our_entry(checkpoint, "reot_random_state").get("by_rank", [])


@contextmanager
def random_state_kept() -> Iterator[None]:
    """For work that only some runs do, and that must not change what they draw afterwards."""
    state = random_state()
    try:
        yield
    finally:
        _set_random_state(state)


def random_state() -> dict[str, Any]:
    """Only lists and numbers, which load on any device and in any version."""
    kind, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(keys).tolist(), *rest),
        "torch": torch.get_rng_state().tolist(),
        "cuda": torch.cuda.get_rng_state().tolist() if torch.cuda.is_initialized() else None,
    }


def _set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(torch.tensor(state["torch"], dtype=torch.uint8))
    if state["cuda"] and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(torch.tensor(state["cuda"], dtype=torch.uint8))
