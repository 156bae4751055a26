"""VCTree. All of a step's trees are read together, a level at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from recorded import Graphs
from stored import Array, Run
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from .head import Losses, WithContext
from .layers import padded


class Scorer(nn.Module):
    def __init__(self, run: Run) -> None:
        super().__init__()
        settings = run.settings["head"]
        width, part = settings["width"], -(-settings["width"] // 4)
        inputs = (settings["feature_width"], settings["embedding_width"], 9, 6)
        self.x, self.e, self.box, self.overlaps = (nn.Linear(n, part) for n in inputs)
        self.join, self.sides = nn.Linear(4 * part, width), nn.Linear(width, 2 * width)
        self.classes = nn.Parameter(torch.zeros(len(run.classes), len(run.classes)))
        self.weights, self.scalars = nn.Parameter(torch.zeros(3, width)), nn.Parameter(torch.zeros(2))

    def forward(self, x: Tensor, e: Tensor, b: Tensor, graphs: Graphs) -> tuple[Tensor, Tensor]:
        """S, padded, and which of its places are of two objects."""
        parts = [self.x(x.detach()), self.e(e.detach()), self.box(b).relu(), self.overlaps(graphs.overlaps).relu()]
        sides, is_row = padded(self.sides(self.join(torch.cat(parts, 1)).relu()).relu(), graphs.counts)
        (of_j, of_i), labels = sides.chunk(2, 2), padded(graphs.labels, graphs.counts)[0]
        m = self.classes[labels[:, :, None], labels[:, None]]
        gate = (of_i * self.weights[0]) @ of_j.mT + (of_j @ self.weights[1])[:, None] + of_i @ self.weights[2, :, None]
        return m * (gate + self.scalars[0] * m + self.scalars[1]).sigmoid(), is_row[:, :, None] & is_row[:, None]


def prim(scores: Array) -> list[tuple[int, int]]:
    """Each node with its parent, in the order in which they join the tree. The root has -1."""
    root = int((1 / (1 + np.exp(-scores))).mean(1).argmax())
    edges, best, parents = [(root, -1)], scores[root].copy(), np.full(len(scores), root)
    outside = np.arange(len(scores)) != root
    while outside.any():
        node = int(np.where(outside, best, -np.inf).argmax())
        edges.append((node, int(parents[node])))
        outside[node] = False
        parents[scores[node] > best] = node
        best = np.maximum(best, scores[node])
    return edges


@dataclass
class Forest:
    """Binary trees over n objects, in which n stands for no node."""

    levels: list[Tensor]
    parents: Tensor  # [n, 1]
    children: Tensor  # [n, 2]


def forest(scores: Array, counts: list[int]) -> Forest:
    n, first = sum(counts), 0
    parents, children, depths = np.full((n, 1), n), np.full((n, 2), n), np.zeros(n, np.int64)
    for own, count in zip(scores, counts, strict=True):
        youngest: dict[int, int] = {}
        for node, parent in prim(own[:count, :count])[1:]:
            above = first + youngest.get(parent, parent)
            children[above, int(parent in youngest)], youngest[parent] = first + node, node
            parents[first + node], depths[first + node] = above, depths[above] + 1
        first += count
    levels = [torch.from_numpy(np.flatnonzero(depths == depth)) for depth in range(depths.max() + 1)]
    return Forest(levels, torch.from_numpy(parents), torch.from_numpy(children))


class HighwayLstm(nn.Module):
    def __init__(self, inputs: int, width: int, neighbours: int) -> None:
        super().__init__()
        self.width, self.input = width, nn.Linear(inputs, (5 + neighbours) * width)
        self.state = nn.Linear(neighbours * width, (4 + neighbours) * width, bias=False)

    def forward(self, x: Tensor, levels: list[Tensor], neighbours: Tensor) -> Tensor:
        outputs, memories = (torch.zeros(len(x) + 1, self.width) for _ in range(2))
        inputs = self.input(x).index_select(0, torch.cat(levels)).split([len(level) for level in levels])
        for level, own in zip(levels, inputs, strict=True):
            near, (gates, highway) = neighbours[level], own.split([own.shape[1] - self.width, self.width], 1)
            gates = (gates + self.state(outputs[near].flatten(1))).unflatten(1, (-1, self.width))
            enter, leave, carry = gates[:, :3].sigmoid().unbind(1)
            memory = enter * gates[:, -1].tanh() + ((gates[:, 3:-1] + 1).sigmoid() * memories[near]).sum(1)
            outputs = outputs.index_copy(0, level, carry * leave * memory.tanh() + (1 - carry) * highway)
            memories = memories.index_copy(0, level, memory)
        return outputs[:-1]


class TreeLstm(nn.Module):
    def __init__(self, inputs: int, width: int, rate: float) -> None:
        super().__init__()
        self.up, self.down = HighwayLstm(inputs, width // 2, 2), HighwayLstm(inputs, width // 2, 1)
        self.dropout = nn.Dropout(rate)

    def forward(self, x: Tensor, trees: Forest) -> Any:
        upward, downward = self.up(x, trees.levels[::-1], trees.children), self.down(x, trees.levels, trees.parents)
        return self.dropout(torch.cat([upward, downward], 1))


def tree_loss(scores: Tensor, is_pair: Tensor, graphs: Graphs) -> Tensor:
    counts, pairs = torch.tensor(graphs.counts), graphs.pairs[graphs.targets[:, 0] == 0]
    images, truth = torch.repeat_interleave(counts)[pairs[:, 0]], torch.zeros_like(scores)
    subjects, objects = pairs.T - (counts.cumsum(0) - counts)[images]
    truth[images, subjects, objects] = truth[images, objects, subjects] = 1
    weights = is_pair * (graphs.has_pairs / counts**2)[:, None, None]
    return binary_cross_entropy_with_logits(scores, truth, weights, reduction="sum")


class VcTree(WithContext):
    def __init__(self, run: Run, grid_width: int) -> None:
        super().__init__(run, grid_width)
        self.scorer, self.out = Scorer(run), nn.Linear(self.pair_width, self.slots)
        self.object_context = TreeLstm(self.z_width, self.width, self.rate)
        self.edge_context = TreeLstm(self.again_width + self.width, self.width, self.rate)

    def forward(self, graphs: Graphs) -> tuple[Tensor, Losses]:
        x, e, b, z, again = self.inputs(graphs)
        scores, is_pair = self.scorer(x, e, b, graphs)
        trees = forest(scores.detach().numpy(), graphs.counts)
        d = self.edge_context(torch.cat([again, self.object_context(z, trees)], 1), trees)
        logits = self.gated_union(self.out, self.split(d).relu(), graphs)
        return logits, {"pairs": self.pair_loss(logits, graphs), "tree": tree_loss(scores, is_pair, graphs)}
