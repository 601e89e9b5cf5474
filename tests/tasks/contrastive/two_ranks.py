"""Each rank computes the joint batch alone, and then its half together with the other rank."""

import itertools

import torch
import torch.distributed as dist

from reot_mm import KCLLoss, REOTContrastiveLoss, SimCLRLoss, SupConLoss, TSCLoss
from reot_mm.runtime.distributed import let_gloo_finish
from reot_mm.tasks.contrastive.pairs import batch_pairs, queue_pairs

torch.manual_seed(0)
VIEWS, WEIGHT, QUEUE = torch.randn(2, 6, 5), torch.randn(5, 3), torch.randn(4, 3)
LABELS, QUEUED = torch.tensor([0, 0, 0, 1, 2, 0]), torch.tensor([1, 2, 0, -1])


def outcomes(rows):
    losses = [SimCLRLoss(), SupConLoss(), REOTContrastiveLoss([9, 3, 1]), KCLLoss(k=9)]
    for loss, queued in itertools.product([*losses, TSCLoss(warmup=0, k=9)], (False, True)):
        loss.allocate(3, 3)
        weight = WEIGHT.clone().requires_grad_()
        first, second = VIEWS[:, rows] @ weight
        if queued:
            pairs = queue_pairs(first, second.detach(), LABELS[rows], QUEUE, QUEUED)
        else:
            pairs = batch_pairs(torch.cat([first, second]), LABELS[rows])
        loss(pairs).backward()
        yield weight.grad, loss.state_dict()


if __name__ == "__main__":
    joint = list(outcomes(slice(None)))
    dist.init_process_group("gloo")
    half = slice(3 * dist.get_rank(), 3 * dist.get_rank() + 3)
    for expected, (gradient, state) in zip(joint, outcomes(half), strict=True):
        dist.all_reduce(gradient)  # DDP's mean
        torch.testing.assert_close((gradient / 2, state), expected, atol=1e-4, rtol=1e-4)
        print("agrees")
    let_gloo_finish()
    dist.destroy_process_group()
