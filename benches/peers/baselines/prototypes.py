"""PE-Net and REACT++, which match a pair with a prototype of each predicate."""

from typing import Any

import numpy as np
import torch
from head import constant
from recorded import Graphs
from stored import Run
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, silu, softplus

from .head import Baseline, Losses
from .layers import PAIR_GEOMETRY, Attention, ClassEmbedding, Mlp, RunningMeans, Union, padded


def distances(a: Tensor, b: Tensor) -> Tensor:
    """δ"""
    return a.square().sum(1, keepdim=True) - 2 * a @ b.T + b.square().sum(1)


def likeness(a: Tensor, b: Tensor) -> Any:
    return (a @ b.T).norm(dim=1).sum() / len(a) ** 2


def leads(between: Tensor, graphs: Graphs) -> Tensor:
    """[pairs, slots]: each distance, less the mean of those to the pair's ten nearest wrong prototypes."""
    wrong = between.masked_fill(graphs.targets > 0, torch.nan)
    return between - wrong.topk(min(10, between.shape[1] - 1), largest=False).values.nanmean(1, keepdim=True)


class Residual(nn.Module):
    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.layer, self.dropout, self.norm = nn.Linear(width, width), nn.Dropout(rate), nn.LayerNorm(width)

    def forward(self, v: Tensor) -> Any:
        return self.norm(v + self.dropout(self.layer(v).relu()))


class GatedRole(nn.Module):
    def __init__(self, embedding: int, width: int, rate: float) -> None:
        super().__init__()
        self.prototype, self.gate = Mlp(embedding, -(-width // 2), width), nn.Linear(2 * width, width)
        self.residual = Residual(width, rate)

    def forward(self, classes: Tensor, h: Tensor) -> Any:
        t = self.prototype(classes)
        return self.residual(t + self.gate(torch.cat([t, h], 1)).sigmoid() * h)


class PeNet(Baseline):
    def __init__(self, run: Run, grid_width: int) -> None:
        super().__init__(run, grid_width)
        width, embedding = self.width, self.settings["embedding_width"]
        self.appearance, self.classes = nn.Linear(self.feature_width, 2 * width), ClassEmbedding(run)
        self.to_semantic = Mlp(width, 2 * width, width, self.rate)
        self.subject, self.object = (GatedRole(embedding, width, self.rate) for _ in range(2))
        self.union, self.union_down = Union(grid_width, width), Mlp(width, width, width)
        self.gate, self.residual = nn.Linear(2 * width, width), Residual(width, self.rate)
        self.project = Mlp(width, width, 2 * width)
        self.predicates, self.log_scale = nn.Parameter(torch.zeros(self.slots, embedding)), nn.Parameter(torch.zeros(1))
        self.predicate_prototype = Mlp(embedding, -(-width // 2), width)

    def prototypes(self) -> Any:
        return self.project(self.predicate_prototype(self.predicates).relu())

    def forward(self, graphs: Graphs) -> tuple[Tensor, Losses]:
        classes, halves = self.classes().index_select(0, graphs.labels), self.x(self.appearance, graphs).chunk(2, 1)
        roles = zip((self.subject, self.object), halves, graphs.pairs.T, strict=True)
        s, o = (role(classes, self.to_semantic(x)).index_select(0, rows) for role, x, rows in roles)
        fused, v = (s + o).relu() - (s - o) ** 2, self.to_semantic(self.union_down(self.union(graphs)))
        r = self.residual(fused - self.gate(torch.cat([fused, v], 1)).sigmoid() * v)
        r, c = self.project(self.drop(r.relu())), self.prototypes()
        logits = self.log_scale.exp() * normalize(r) @ normalize(c).T
        margins = ((1 + leads(distances(r, c), graphs)).relu() * graphs.targets).sum(1)
        return logits, {"pairs": self.pair_loss(logits, graphs), "pair_distance": margins @ graphs.weights}

    def losses_of_weights(self) -> Losses:
        c = self.prototypes()
        nearest = distances(c, c.detach()).masked_fill(torch.eye(len(c), dtype=torch.bool), torch.inf).amin(1)
        similarity = likeness(normalize(c), normalize(c).detach())
        return {"prototype_similarity": similarity, "prototype_distance": (7 - nearest).relu().mean()}


def rms_norm(width: int) -> nn.Module:
    return nn.RMSNorm(width, eps=1e-5)


class SwiGlu(nn.ModuleList):
    def __init__(self, inputs: int, inner: int, outputs: int) -> None:
        super().__init__([nn.Linear(inputs, 2 * inner, bias=False), nn.Linear(inner, outputs, bias=False)])

    def forward(self, x: Tensor) -> Any:
        gate, value = self[0](x).chunk(2, 1)
        return self[1](silu(gate) * value)


class FeedForward(nn.Module):
    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.layers = SwiGlu(width, -(-width * 688 // 512), width)
        self.dropout, self.norm = nn.Dropout(rate), rms_norm(width)

    def forward(self, a: Tensor) -> Any:
        return self.norm(a + self.dropout(self.layers(a)))


class AttendingRole(nn.Module):
    def __init__(self, width: int, heads: int, rate: float) -> None:
        super().__init__()
        self.norm0, self.norm1, self.dropout = rms_norm(width), rms_norm(width), nn.Dropout(rate)
        self.attention, self.feed_forward = Attention(width, heads, bias=False), FeedForward(width, rate)

    def forward(self, x: Tensor, meanings: Tensor) -> Any:
        a = self.norm0(x)
        return self.feed_forward(self.norm1(a + self.dropout(self.attention(a[None], meanings[None])[0])))


class SceneContext(nn.Module):
    def __init__(self, grid_width: int, width: int, heads: int, rate: float) -> None:
        super().__init__()
        half, self.dropout = width // 2, nn.Dropout(rate)
        self.norm0, self.norm1, self.norm2 = nn.LayerNorm(grid_width), nn.LayerNorm(half), nn.LayerNorm(half)
        self.narrow, self.widen = nn.Linear(grid_width, half, bias=False), nn.Linear(half, width, bias=False)
        self.among_cells, self.feed_forward = Attention(half, heads, bias=True), Mlp(half, width, half)
        self.attention = Attention(width, heads, bias=False)
        self.gate_norm, self.gate = rms_norm(width), nn.Linear(width, width, bias=False)

    def forward(self, r: Tensor, graphs: Graphs) -> Any:
        cells = self.narrow(self.norm0(graphs.grid.float()))
        cells = cells + self.among_cells(*[self.norm1(cells)] * 2)
        cells = self.widen(cells + self.feed_forward(self.norm2(cells)))
        queries, is_pair = padded(r, graphs.pair_counts)
        k = self.dropout(self.attention(queries, cells)[is_pair])
        return r + self.gate(self.gate_norm(r + k)).sigmoid() * k


class Projection(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__()
        layers = nn.Linear(width, 2 * width, bias=False), nn.Linear(2 * width, width, bias=False)
        for name, layer in (("0", layers[0]), ("norm", rms_norm(2 * width)), ("silu", nn.SiLU()), ("1", layers[1])):
            self.add_module(name, layer)


class React(Baseline):
    def __init__(self, run: Run, grid_width: int) -> None:
        super().__init__(run, grid_width)
        width, embedding, heads = self.width, self.settings["embedding_width"], self.settings["heads"]
        self.appearance, self.classes = nn.Linear(self.feature_width, 2 * width), ClassEmbedding(run)
        self.meanings = SwiGlu(embedding, 2 * embedding, width)
        self.subject, self.object = (AttendingRole(width, heads, self.rate) for _ in range(2))
        self.geometry, self.feed_forward = Mlp(PAIR_GEOMETRY, width, width), FeedForward(width, self.rate)
        self.scene, self.project = SceneContext(grid_width, width, heads, self.rate), Projection(width)
        self.means, self.unseen = RunningMeans(self.slots, width), nn.Parameter(torch.zeros(self.slots, width))
        self.log_scale = nn.Parameter(torch.zeros(1))
        _, predicates, counts = run.prior["triplets"].T
        totals = 1 + np.bincount(predicates, counts, self.slots - 1)
        self.adjustment = constant([0.0, *map(float, self.settings["share_power"] * np.log(totals / totals.sum()))])

    def prototypes(self) -> Tensor:
        known = torch.where(self.means.totals[:, -1:] > 1e-20, self.means(), self.unseen)
        return normalize(self.project(normalize(known)))

    def forward(self, graphs: Graphs) -> tuple[Tensor, Losses]:
        meanings, halves = self.meanings(self.classes()), self.x(self.appearance, graphs).chunk(2, 1)
        roles = zip((self.subject, self.object), halves, graphs.pairs.T, strict=True)
        s, o = ((role(x, meanings) + meanings[graphs.labels]).index_select(0, rows) for role, x, rows in roles)
        r = self.scene(self.feed_forward(s * o + s - o + self.geometry(graphs.geometry)), graphs)
        r, c = normalize(self.project(r)), self.prototypes()
        logits = self.log_scale.exp().clamp(max=100) * r @ c.T
        if self.training:
            pairs, predicates = graphs.targets[:, 1:].nonzero().T
            self.means.observe(r[pairs], 1 + predicates)
        moved = (graphs.targets[:, 0] * 0.4 * graphs.seen / (graphs.seen + 10))[:, None]
        soft = graphs.targets + torch.cat([-moved, moved * graphs.prior[:, 1:]], 1)
        margins = (softplus(0.4 + leads(distances(r, c.detach()), graphs)) * graphs.targets).sum(1)
        surprise = cross_entropy(logits + self.adjustment, soft, reduction="none")
        return logits, {"pairs": surprise @ graphs.weights, "pair_distance": 0.5 * margins @ graphs.weights}

    def losses_of_weights(self) -> Losses:
        c = self.prototypes()
        others = distances(c, c).masked_fill(torch.eye(len(c), dtype=torch.bool), torch.inf)
        crowding = softplus(1.5 - others.topk(2, largest=False).values.sum(1)).mean()
        return {"prototype_similarity": likeness(c, c), "prototype_distance": 0.1 * crowding}
