"""Draws the RE-OT paper's Figure 5, and the same with a prior that is not uniform.

Run: python examples/transport_plans.py [transport_plans.png]
"""

import sys

import torch
from matplotlib.figure import Figure

from reot_mm.core import sinkhorn

EPSILONS = (0.01, 0.1, 1, 10)


def bump(places: torch.Tensor, centre: float, width: float) -> torch.Tensor:
    return torch.exp(-0.5 * ((places - centre) / width) ** 2)


def draw(path: str) -> None:
    places = torch.linspace(0, 1, 100)
    a = bump(places, 0.25, 0.09) + 0.6 * bump(places, 0.7, 0.07)
    b = bump(places, 0.55, 0.15)
    a, b = a / a.sum(), b / b.sum()
    cost = (places[:, None] - places) ** 2
    opposite = bump(places[:, None] + places, 1.0, 0.2)  # pairs the low with the high
    priors = {"Q = 1": None, "Q = a bᵀ: the same plans": a.outer(b), "Q not uniform": opposite}

    figure = Figure(figsize=(10, 10), layout="constrained")
    top, *rows = figure.subplots(1 + len(priors), len(EPSILONS))
    for axes, title, shown in zip(
        top, ("a", "b", "cost", "Q"), (a, b, cost, opposite), strict=True
    ):
        (axes.plot if shown.ndim == 1 else axes.imshow)(shown)
        axes.set(title=title, xticks=[], yticks=[])
    for row, (name, prior) in zip(rows, priors.items(), strict=True):
        row[0].set_ylabel(name)
        for axes, epsilon in zip(row, EPSILONS, strict=True):
            axes.imshow(sinkhorn(cost, a, b, prior=prior, epsilon=epsilon).plan)
            axes.set(title=f"ε = {epsilon}", xticks=[], yticks=[])
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    draw(sys.argv[1] if sys.argv[1:] else "transport_plans.png")
