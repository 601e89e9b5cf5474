"""Shows what a user needs of a run. The log file still gets everything."""

import io
import logging
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.logging import print_log
from mmengine.runner import Runner

from reot_mm.losses.placement import find_losses
from reot_mm.metrics.names import headline_metrics, is_defined
from reot_mm.runtime.checkpoints import unwrapped
from reot_mm.runtime.isolation import isolated
from reot_mm.tasks import family_of

from .runners import build_runner, numbers_in

PACKAGE = str(Path(__file__).parents[1])
PROGRESS = re.compile(r"(Epoch|Iter)\((train|val|test)\)")
# mmengine's warnings about its own workings, which no user can act on.
CHATTER = re.compile(r"requires_grad=False|FileClient|HardDiskBackend|Failed to (search|add)")
WARNINGS_BEFORE_TRAINING, LINES_A_WARNING, METRICS_A_LINE = 6, 4, 16


class _Digest(logging.Filter):
    """Passes our own messages, warnings and progress."""

    def __init__(self) -> None:
        super().__init__()
        self.started, self.warned = False, set[str]()

    def filter(self, record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if PROGRESS.match(text):
            self.started = True
            return "eta:" in text or record.pathname.startswith(PACKAGE)
        if record.levelno < logging.WARNING:
            return record.pathname.startswith(PACKAGE)
        if CHATTER.search(text) or text in self.warned:
            return False
        self.warned.add(text)
        return self.started or len(self.warned) <= WARNINGS_BEFORE_TRAINING


class _Short(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [line for line in record.getMessage().splitlines() if line]
        if len(lines) > LINES_A_WARNING:
            lines[LINES_A_WARNING - 1 :] = ["  (the log has the rest)"]
        level = f" - {record.levelname}" if record.levelno >= logging.WARNING else ""
        return f"{self.formatTime(record, '%H:%M:%S')}{level} - " + "\n".join(lines)


class _Narrator(Hook):
    priority = "VERY_HIGH"

    def __init__(self, headlines: Sequence[Sequence[str]]) -> None:
        self.headlines = headlines

    def before_run(self, runner: Runner) -> None:
        model = unwrapped(runner.model)
        trained = sum(each.numel() for each in model.parameters() if each.requires_grad)
        total = sum(each.numel() for each in model.parameters())
        ranks = f", {runner.world_size} ranks" if runner.world_size > 1 else ""
        runner.logger.info(
            f"Model: {type(model).__name__}, {total:,} weights of which {trained:,} train, on "
            f"{get_device()}{ranks}"
        )
        runner.logger.info(f"Files: {runner.work_dir}; the full log is in {runner.timestamp}/")

    def before_train(self, runner: Runner) -> None:
        scored = (
            f" and {len(runner.val_dataloader.dataset):,} validation" if runner.val_loop else ""
        )
        runner.logger.info(
            f"Data: {len(runner.train_dataloader.dataset):,} training{scored} samples; "
            f"{runner.max_iters:,} steps"
        )
        for loss in dict.fromkeys(repr(each.loss) for each in find_losses(runner.model)):
            runner.logger.info(f"Prior: {loss}")

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        self._tell(runner, f"Epoch(val) after step {runner.iter}", metrics or {})

    def after_test_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        self._tell(runner, "Epoch(test)", metrics or {})

    def _tell(self, runner: Runner, title: str, metrics: dict[str, Any]) -> None:
        names = headline_metrics(list(numbers_in(metrics)), self.headlines)
        names = [name for name in names if is_defined(name, metrics[name])][:METRICS_A_LINE]
        runner.logger.info("  ".join([title, *(f"{key}: {metrics[key]:.4f}" for key in names)]))


@contextmanager
def terminal_runner(cfg: Config, verbose: bool) -> Iterator[Runner]:
    with isolated():
        if verbose:
            yield build_runner(cfg)
            return
        # Those of libraries, about their own futures, go to the log alone.
        warnings.showwarning = lambda message, *_, **__: print_log(str(message), "current")
        with redirect_stdout(io.StringIO()):  # the Runner prints the config as it is built
            runner = build_runner(cfg)
        for handler in runner.logger.handlers:
            if type(handler) is logging.StreamHandler:
                handler.stream = sys.stdout
                handler.addFilter(_Digest())
                handler.setFormatter(_Short())
        runner.register_hook(_Narrator(family_of(cfg).headlines))
        yield runner
