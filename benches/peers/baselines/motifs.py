"""Neural Motifs, and its causal form with the total direct effect."""

from typing import Any

import torch
from recorded import Graphs
from stored import Run
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence

from .head import Losses, WithContext, weighted_cross_entropy
from .layers import Mlp, RunningMeans, corners_centre_sides


def right_to_left(graphs: Graphs) -> PackedSequence:
    """The objects' rows, packed."""
    centres, rows = graphs.boxes[:, 0] + graphs.boxes[:, 2], torch.arange(len(graphs.boxes)).split(graphs.counts)
    return pack_sequence([own[centres[own].argsort(descending=True, stable=True)] for own in rows], False)


class BiLstm(nn.Module):
    def __init__(self, inputs: int, width: int, rate: float) -> None:
        super().__init__()
        self.lstm, self.join = nn.LSTM(inputs, width, bidirectional=True), nn.Linear(2 * width, width)
        self.dropout = nn.Dropout(rate)

    def forward(self, x: Tensor, order: PackedSequence) -> Any:
        read = self.lstm(PackedSequence(x.index_select(0, order.data), order.batch_sizes))[0].data
        return self.join(self.dropout(read.index_select(0, order.data.argsort())))


class InSequence(WithContext):
    def __init__(self, run: Run, grid_width: int) -> None:
        super().__init__(run, grid_width)
        self.object_context = BiLstm(self.z_width, self.width, self.rate)
        self.edge_context = BiLstm(self.again_width + self.width, self.width, self.rate)

    def roles(self, again: Tensor, c: Tensor, order: PackedSequence) -> Any:
        return self.split(self.edge_context(torch.cat([again, c], 1), order))


class Motifs(InSequence):
    def __init__(self, run: Run, grid_width: int) -> None:
        super().__init__(run, grid_width)
        self.out = nn.Linear(self.pair_width, self.slots)

    def forward(self, graphs: Graphs) -> tuple[Tensor, Losses]:
        (*_, z, again), order = self.inputs(graphs), right_to_left(graphs)
        logits = self.gated_union(self.out, self.roles(again, self.object_context(z, order), order), graphs)
        return logits, {"pairs": self.pair_loss(logits, graphs)}


def four_boxes(graphs: Graphs) -> Tensor:
    """y"""
    subjects, objects = graphs.boxes[graphs.pairs.T]
    least, most = subjects.minimum(objects), subjects.maximum(objects)
    union, shared = torch.cat([least[:, :2], most[:, 2:]], 1), torch.cat([most[:, :2], least[:, 2:]], 1)
    shared = shared * (shared[:, 2:] > shared[:, :2]).all(1, keepdim=True)
    return 4 * torch.cat([corners_centre_sides(boxes) for boxes in (subjects, objects, union, shared)], 1) - 2


class CausalMotifs(InSequence):
    def __init__(self, run: Run, grid_width: int) -> None:
        super().__init__(run, grid_width)
        self.gate = Mlp(32, self.width, self.pair_width)
        self.context_out, self.union_out = (nn.Linear(self.pair_width, self.slots) for _ in range(2))
        self.mean_object, self.mean_boxes = RunningMeans(1, self.again_width), RunningMeans(1, 32)

    def context_branch(self, graphs: Graphs, z: Tensor, again: Tensor, y: Tensor) -> Any:
        order = right_to_left(graphs)
        q = self.pair(self.roles(again, self.object_context(z, order), order), graphs.pairs)
        return self.context_out(self.drop(q.relu() * self.gate(y).relu()))

    def forward(self, graphs: Graphs) -> tuple[Tensor, Losses]:
        (*_, z, again), y = self.inputs(graphs), four_boxes(graphs)
        if self.training:
            self.mean_object.observe(again[graphs.has_pairs.repeat_interleave(torch.tensor(graphs.counts))])
            self.mean_boxes.observe(y)
        branches = {
            "context_branch": self.context_branch(graphs, z, again, y),
            "union_branch": self.union_out(self.drop(self.union(graphs))),
            "frequency_branch": self.frequency_bias(graphs),
        }
        logits = torch.stack(list(branches.values())).sum(0)
        losses = {name: weighted_cross_entropy(branch, graphs) for name, branch in branches.items()}
        return logits, losses | {"pairs": self.pair_loss(logits, graphs)}

    def total_direct_effect(self, graphs: Graphs) -> Any:
        *_, z, again = self.inputs(graphs)
        average = self.context_branch(graphs, z, self.mean_object().expand_as(again), self.mean_boxes())
        return self.context_branch(graphs, z, again, four_boxes(graphs)) - average
