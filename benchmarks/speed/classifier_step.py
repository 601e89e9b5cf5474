"""Where a classifier's training time goes.

python -m benchmarks.speed.classifier_step [CONFIG]
"""

import functools
import itertools
import sys
import tempfile
from collections.abc import Callable

import torch
from mmengine.runner import Runner

from benchmarks.speed.timing import median_seconds
from reot_mm.environment import describe_machine
from reot_mm.runtime.configs import load_config
from reot_mm.workflows.runners import build_runner

ROUNDS = 150


def step_with(runner: Runner, loss: torch.nn.Module, batch: dict) -> None:
    """One model serves both losses, so that only the loss and its hook differ."""
    runner.model.head.loss_module = loss
    if hasattr(loss, "ramp"):
        hook = next(hook for hook in runner.hooks if type(hook).__name__ == "QSchedulerHook")
        hook.before_train_iter(runner, 0)
    runner.model.train_step(batch, runner.optim_wrapper)


def main(config: str, work_dir: str) -> None:
    torch.set_num_threads(1)
    runner = build_runner(load_config(config, {"work_dir": work_dir, "log_level": "ERROR"}))
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    runner.call_hook("before_train")
    from mmpretrain.models import CrossEntropyLoss

    batches = itertools.chain.from_iterable(itertools.repeat(runner.train_dataloader))
    batch = next(batches)
    calls: dict[str, Callable[[], object]] = {
        "RE-OT": functools.partial(step_with, runner, runner.model.head.loss_module, batch),
        "cross-entropy": functools.partial(step_with, runner, CrossEntropyLoss(), batch),
        "loading": lambda: runner.model.data_preprocessor(next(batches), True),
    }
    seconds = median_seconds(calls, ROUNDS)
    print(describe_machine(), {name: f"{1e3 * time:.2f} ms" for name, time in seconds.items()})
    print(
        f"A RE-OT step takes {seconds['RE-OT'] / seconds['cross-entropy']:.3f} of cross-entropy's"
    )
    share = seconds["loading"] / (seconds["loading"] + seconds["RE-OT"])
    print(f"Loading, augmenting and normalising take {share:.1%} of the time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if sys.argv[1:] else "resnet8_reot_20e_cifar10-lt-folders", folder)
