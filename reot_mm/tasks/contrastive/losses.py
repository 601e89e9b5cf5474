"""Five methods, as five options of positives, references and prior for ``contrastive_loss``."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from mmengine import dist
from mmengine.logging import MessageHub, print_log
from torch import Tensor, nn

from reot_mm.checks import check_integer, check_positive, check_range
from reot_mm.core import batch_shares, contrastive_loss, uniform_targets
from reot_mm.core.contrastive import draw_positives, pair_prior
from reot_mm.core.targets import match_targets, moved_centres
from reot_mm.errors import BadState, BadValue
from reot_mm.losses.base import NeedsCounts, moved_like
from reot_mm.losses.method import Declared, not_compiled

from .pairs import Pairs


class SimCLRLoss(Declared, nn.Module):
    """Chen et al. 2020: the only positive is the image's other view."""

    names: ClassVar = {"simclr": {}}
    keeps_own_settings = True

    def __init__(self, temperature: float = 0.1) -> None:
        super().__init__()
        self.temperature = check_positive("temperature", temperature)

    def allocate(self, num_classes: int, dim: int) -> None:
        """The model calls it once, for a loss that keeps state of these sizes."""

    def positives(self, pairs: Pairs) -> Tensor:
        return pairs.other_view

    def log_prior(self, pairs: Pairs) -> Tensor | None:
        return None

    @not_compiled
    def forward(self, pairs: Pairs) -> Tensor:
        return contrastive_loss(
            pairs.anchors,
            pairs.references,
            self.positives(pairs),
            excluded=pairs.excluded,
            log_prior=self.log_prior(pairs),
            temperature=self.temperature,
        ).mean()


class SupConLoss(SimCLRLoss):
    """Khosla et al. 2020: every sample of the anchor's class is a positive."""

    names: ClassVar = {"stock": {}, "supcon": {}}

    def positives(self, pairs: Pairs) -> Tensor:
        return pairs.same_class()


class REOTContrastiveLoss(NeedsCounts, SupConLoss):
    """Eq. 51 and 52: SupCon, with each pair weighted by the shares of its two classes.

    Args:
        class_counts: Counted by ``QSchedulerHook`` when they are not given.
        lam: From 0 (SupCon) to 1 (Q is Eq. 52's r). The hook's ramp multiplies it.
        gamma: The weight of the dataset's shares against the batch's, which spans all ranks.
    """

    names: ClassVar = {"reot": {}}
    follows_schedule = True

    def __init__(
        self,
        class_counts: Sequence[float] | None = None,
        lam: float = 1.0,
        gamma: float = 0.5,
        temperature: float = 0.1,
    ) -> None:
        super().__init__(temperature)
        self.lam, self.gamma = check_range("lam", lam, 0, 1), check_range("gamma", gamma, 0, 1)
        self.start_with_counts(class_counts)

    def allocate(self, num_classes: int, dim: int) -> None:
        if self.class_counts is not None and len(self.class_counts) != num_classes:
            raise BadValue(f"class_counts must have one entry for each of {num_classes} classes.")

    def log_prior(self, pairs: Pairs) -> Tensor:
        self.require_counts()
        self._shares = moved_like(self._shares, pairs.anchors)
        dataset = self._shares.to(pairs.anchors.dtype)
        batch = batch_shares(pairs.reference_labels[: pairs.batch_size], dataset)
        shares = batch.lerp(dataset, self.gamma)
        of_references = shares[pairs.reference_labels] * (pairs.reference_labels >= 0)
        return pair_prior(shares[pairs.labels], of_references, self.lam * self.ramp).log()


class KCLLoss(SimCLRLoss):
    """Kang et al. 2021: the other view, and ``k`` more of the class, so that no class has more."""

    names: ClassVar = {"kcl": {}}

    def __init__(self, k: int = 6, temperature: float = 0.1) -> None:
        super().__init__(temperature)
        self.k = check_integer("k", k, 0)

    def positives(self, pairs: Pairs) -> Tensor:
        return pairs.other_view | draw_positives(pairs.same_class() & ~pairs.other_view, self.k)


class TSCLoss(KCLLoss):
    """Li et al. 2022: KCL, and a pull toward a target for each class; the targets are uniform.

    The targets are computed at the first step. They, the centres and the assignment are buffers.

    Args:
        lam: The weight of the pull.
        warmup: The fraction of training that is KCL alone.
        match_interval: Steps from one matching of classes to targets to the next.
    """

    names: ClassVar = {"tsc": {}}
    targets: Tensor
    centres: Tensor
    assignment: Tensor

    def __init__(
        self,
        lam: float = 0.2,
        warmup: float = 0.5,
        match_interval: int = 1,
        k: int = 6,
        temperature: float = 0.1,
    ) -> None:
        super().__init__(k, temperature)
        self.lam = check_range("lam", lam)
        if check_range("warmup", warmup, 0, 1) == 1:
            raise BadValue("warmup is a fraction of training, and 1 leaves only KCL. Lower it.")
        self.warmup = warmup
        self.match_interval = check_integer("match_interval", match_interval, 1)
        self._has_targets = False

    def allocate(self, num_classes: int, dim: int) -> None:
        self.register_buffer("targets", torch.zeros(num_classes, dim))
        self.register_buffer("centres", torch.zeros(num_classes, dim))
        self.register_buffer("assignment", torch.arange(num_classes))

    @not_compiled
    def forward(self, pairs: Pairs) -> Tensor:
        self._make_targets()
        batch = slice(pairs.batch_size)
        self.centres.copy_(
            moved_centres(self.centres, pairs.references[batch], pairs.reference_labels[batch])
        )
        if (step := self._steps_after_warmup()) < 0:
            return super().forward(pairs)
        if step % self.match_interval == 0:
            self.assignment.copy_(match_targets(self.centres, self.targets))
            dist.broadcast(self.assignment)  # ranks on unlike hardware could break a tie apart

        positives = F.normalize(self.positives(pairs).to(pairs.anchors.dtype), p=1)
        own_target = F.one_hot(self.assignment[pairs.labels], len(self.targets))
        return contrastive_loss(
            pairs.anchors,
            torch.cat([pairs.references, self.targets]),
            torch.cat([positives, self.lam * own_target.to(positives.dtype)], dim=1),
            excluded=F.pad(pairs.excluded, (0, len(self.targets))),
            temperature=self.temperature,
        ).mean()

    def _make_targets(self) -> None:
        if not self._has_targets and not self.targets.any():  # a checkpoint may have filled them
            count, dim = self.targets.shape
            print_log(f"Placing {count} targets in {dim} dimensions.", "current")
            self.targets.copy_(uniform_targets(count, dim, self.targets.device))
            dist.broadcast(self.targets)
        self._has_targets = True

    def _steps_after_warmup(self) -> int:
        """From the Runner's own count, so that a resumed run is in the right phase."""
        hub = MessageHub.get_current_instance()
        step, steps = hub.get_info("iter"), hub.get_info("max_iters")
        if step is None or steps is None:
            if self.warmup == 0 and self.match_interval == 1:
                return 0
            raise BadState("TSCLoss reads the step from a Runner. Without one, give warmup=0.")
        return step - int(self.warmup * steps)
