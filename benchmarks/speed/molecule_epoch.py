"""An epoch in the Runner beside a bare loop.

python -m benchmarks.speed.molecule_epoch [OGB_ROOT]

Both train the same model on the same molecules. The Runner's epoch includes its hooks, its log and
its checkpoint; neither validates.
"""

import copy
import sys
import tempfile

import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader

from benchmarks.speed.timing import median_seconds
from reot_mm.environment import describe_machine
from reot_mm.runtime.configs import load_config
from reot_mm.workflows.runners import build_runner

ROUNDS = 7


def main(data_root: str, work_dir: str) -> None:
    torch.set_num_threads(1)
    options = {"work_dir": work_dir, "train_dataloader.dataset.data_root": data_root}
    cfg = load_config("gcn_reot_ogbg-molbbbp", options | {"train_cfg.max_epochs": 1})
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    runner = build_runner(cfg)
    model = copy.deepcopy(runner.train())
    loader = DataLoader(runner.train_dataloader.dataset.graphs, batch_size=32, shuffle=True)
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-3)

    def bare_epoch() -> None:
        for graphs in loader:
            optimiser.zero_grad()
            F.cross_entropy(model(graphs)[:, 0], graphs.y[:, 0]).backward()
            optimiser.step()

    seconds = median_seconds({"Runner": runner.train_loop.run_epoch, "bare": bare_epoch}, ROUNDS)
    print(describe_machine(), {name: f"{time:.2f} s" for name, time in seconds.items()})
    print(f"The Runner's epoch takes {seconds['Runner'] / seconds['bare']:.3f} of the bare one's")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if sys.argv[1:] else "data/ogb", folder)
