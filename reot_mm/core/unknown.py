"""Sets the bars under which a sample is like no class, and estimates how well they work.

Shapes: N samples, K classes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .prototypes import NEVER
from .trials import Mix, Trial, roughness

KEPT = 0.95  # of the known samples
LIKENESS_WEIGHTS = 0.0, 1.0, 2.0  # that are tried


class Bar(NamedTuple):
    """A class claims a sample if its logit and its name's likeness together reach its bar."""

    height: float
    slope: float  # with a class's roughness
    of_likeness: float

    @classmethod
    def fit(cls, known: Trial, mix: Mix, of_likeness: float = 0.0) -> "Bar":
        if not len(known.labels):
            return cls(NEVER, 0.0, 0.0)
        claims = known.logits(mix) + of_likeness * known.likeness
        rough, fair = roughness(known.photos), known.fair_weights
        own = rough.gather(1, known.labels[:, None])[:, 0]
        own = own - fair @ own / fair.sum()
        slope = min(0.0, float(fair @ (own * claims.amax(1)) / (fair @ own.square() + 1)))
        best, order = (claims - slope * rough).amax(1).sort()
        # It holds over all samples, and over the classes, so it does not fall on the rare ones.
        shares = (each[order].cumsum(0) / each.sum() for each in (fair, torch.ones_like(fair)))
        lost = min(int((each <= 1 - KEPT).sum()) for each in shares)
        return cls(float(best[max(lost - 1, 0)]), slope, of_likeness)

    @classmethod
    def best(cls, known: Trial, left_out: Trial, mix: Mix) -> "Bar":
        """The names' likeness helps on some data and misleads on other, so it is tried."""
        bars = (cls.fit(known, mix, weight) for weight in LIKENESS_WEIGHTS)
        return max(bars, key=lambda bar: bar.scores(left_out, mix)[0] or 0)

    def of_classes(self, photos: Tensor) -> Tensor:
        return self.height + self.slope * roughness(photos)

    def for_lone_names(self, left_out: Trial, lone_name: Tensor) -> float:
        """What a class's own pictures reach by its name alone, which is on another scale."""
        if not len((lone := left_out.where(~left_out.had_examples)).labels):
            return NEVER
        claims = lone_name[0] * lone.names + lone_name[1] + self.of_likeness * lone.likeness
        return float(claims.gather(1, lone.labels[:, None]).quantile(1 - KEPT))

    def scores(self, left_out: Trial, mix: Mix) -> tuple[float | None, float | None]:
        """The AUROC, and the flagged share of the unseen samples. Each class counts equally."""
        if (is_known := left_out.had_examples).all() or not is_known.any():
            return None, None
        claims = left_out.logits(mix) + self.of_likeness * left_out.likeness
        familiarity = (claims - self.of_classes(left_out.photos)).amax(1)
        of_known, of_unseen = (_shares(left_out.labels[x]) for x in (is_known, ~is_known))
        known, (unseen, order) = familiarity[is_known], familiarity[~is_known].sort()
        below = torch.cat([torch.zeros(1), of_unseen[order].cumsum(0)])
        beaten = sum(below[torch.searchsorted(unseen, known, right=x)] for x in (False, True)) / 2
        return float(of_known @ beaten), float(below[(unseen < 0).sum()])


def _shares(labels: Tensor) -> Tensor:
    shares = 1 / labels.bincount()[labels]
    return shares / shares.sum()
