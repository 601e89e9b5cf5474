"""The GCN of OGB's molecule baselines (Hu et al. 2020), which Appendix H.3 uses."""

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch_geometric.data import Batch
from torch_geometric.nn import BatchNorm, MessagePassing, global_mean_pool

from reot_mm.checks import check_integer, check_range
from reot_mm.patches import import_ogb

import_ogb()

from ogb.graphproppred.mol_encoder import AtomEncoder, BondEncoder  # noqa: E402


class BondConv(MessagePassing):
    """A GCN layer whose messages carry the bond; an atom's loop to itself has a learnt one."""

    def __init__(self, channels: int) -> None:
        super().__init__(aggr="add")
        self.linear = nn.Linear(channels, channels)
        self.bond_encoder = BondEncoder(channels)
        self.loop_bond = nn.Parameter(torch.randn(channels))

    def forward(self, atoms: Tensor, graphs: Batch, scale: Tensor) -> Tensor:
        """``scale`` is ``[atoms, 1]``: each one's degree, with its loop, to the power -1/2."""
        atoms, bonds = self.linear(atoms), self.bond_encoder(graphs.edge_attr)
        received = self.propagate(graphs.edge_index, x=atoms, bonds=bonds, scale=scale)
        return scale * (received + scale * (atoms + self.loop_bond).relu())

    def message(self, x_j: Tensor, bonds: Tensor, scale_j: Tensor) -> Tensor:
        return scale_j * (x_j + bonds).relu()


class MoleculeGCN(BaseModule):
    """Gives the mean of each molecule's atom features, ``[molecules, channels]``."""

    def __init__(
        self,
        num_layers: int = 5,
        channels: int = 256,
        dropout: float = 0.1,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        layers = range(check_integer("num_layers", num_layers, 1))
        self.atom_encoder = AtomEncoder(check_integer("channels", channels, 1))
        self.convs = nn.ModuleList(BondConv(channels) for _ in layers)
        # A last batch may be a single ion.
        self.norms = nn.ModuleList(BatchNorm(channels, allow_single_element=True) for _ in layers)
        self.dropout = nn.Dropout(check_range("dropout", dropout, 0, 1))

    def forward(self, graphs: Batch) -> Tensor:
        atoms, senders = self.atom_encoder(graphs.x), graphs.edge_index[0]
        degrees = atoms.new_ones(len(atoms)).index_add(0, senders, atoms.new_ones(len(senders)))
        scale = degrees.rsqrt()[:, None]
        for conv, norm in zip(self.convs, self.norms, strict=True):
            atoms = norm(conv(atoms, graphs, scale))
            atoms = self.dropout(atoms if conv is self.convs[-1] else atoms.relu())
        return global_mean_pool(atoms, graphs.batch, graphs.num_graphs)
