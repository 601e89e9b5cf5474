"""The solver beside POT, and inference at scale. Run: python -m benchmarks.speed.sinkhorn_speed

The logits are synthetic: noise, a lead for the true class, and a long-tailed bias.
"""

import bisect
import functools
import warnings
from collections.abc import Callable

import ot
import torch

from benchmarks.speed.timing import Usage, in_fresh_process, median_seconds
from reot_mm.core import sinkhorn, sinkhorn_offsets
from reot_mm.environment import describe_machine

CLASSES, TOLERANCE = 1000, 1e-4


def biased_logits(samples: int) -> torch.Tensor:
    torch.manual_seed(0)
    logits = torch.randn(samples, CLASSES).mul_(2).sub_(torch.linspace(0, 5, CLASSES))
    logits[torch.arange(samples), torch.arange(samples) % CLASSES] += 6
    return logits


def marginal_error(plan: torch.Tensor) -> float:
    plan = torch.as_tensor(plan)
    gaps = (plan.sum(axis, dtype=torch.float64) - 1 / plan.shape[1 - axis] for axis in (0, 1))
    return float(sum(gap.abs().sum() for gap in gaps))


def fewest_iterations(solve: Callable[..., torch.Tensor]) -> int:
    """POT stops by another norm and only every tenth iteration, so it is told when to stop."""
    counts = range(1, 128)
    enough = bisect.bisect(
        counts, False, key=lambda n: marginal_error(solve(numItermax=n)) <= TOLERANCE
    )
    return counts[enough]


def beside_pot(epsilon: float) -> None:
    cost = -biased_logits(10_000)
    a, b = (torch.full((size,), 1 / size) for size in cost.shape)
    on_torch = functools.partial(ot.sinkhorn, a, b, cost, epsilon, stopThr=0, warn=False)
    arrays = (a.numpy(), b.numpy(), cost.numpy())
    on_numpy = functools.partial(ot.sinkhorn, *arrays, epsilon, stopThr=0, warn=False)
    # Both of POT's methods make the same iterates; float64 keeps the plain one from overflowing.
    wide = functools.partial(ot.sinkhorn, a.double(), b.double(), cost.double(), epsilon, stopThr=0)
    steps = fewest_iterations(functools.partial(wide, warn=False))
    solvers: dict[str, Callable[[], torch.Tensor]] = {
        "ours": lambda: sinkhorn(cost, a, b, epsilon=epsilon, tol=TOLERANCE).plan,
        "POT plain, torch": lambda: on_torch(numItermax=steps),
        "POT plain, numpy": lambda: on_numpy(numItermax=steps),
        "POT log, torch": lambda: on_torch(numItermax=steps, method="sinkhorn_log"),
    }
    print(f"epsilon {epsilon}: POT needs {steps} iterations")
    seconds = median_seconds(solvers, rounds=3)
    for name, time in seconds.items():
        error = marginal_error(solvers[name]())
        print(f"  {name:17} {time:6.3f} s  {time / seconds['ours']:5.1f} x ours  error {error:.1e}")


def inference(samples: int) -> str:
    torch.set_num_threads(1)
    logits = biased_logits(samples)
    usage = Usage()
    sinkhorn_offsets(logits)
    seconds, megabytes = usage.so_far()
    extra = megabytes / (logits.nbytes / 2**20)
    return f"inference on {samples} x {CLASSES}: {seconds:.2f} s, {extra:.2f} x the logits' memory"


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # POT's, about overflow; the printed errors tell
    print(describe_machine())
    for each in (1, 0.25):
        beside_pot(each)
    for size in (50_000, 500_000):
        print(in_fresh_process(inference, size))
