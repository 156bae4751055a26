"""The layers that several heads have."""

from typing import Any

import torch
from head import constant
from recorded import Graphs
from stored import Run
from torch import Tensor, nn
from torch.nn.functional import dropout, one_hot, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

FEATURE_GAIN = 0.1
PAIR_GEOMETRY = 56


def padded(rows: Tensor, counts: list[int]) -> tuple[Tensor, Tensor]:
    """[images, most, width], and which of its places hold a row."""
    is_row = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
    return pad_sequence(list(rows.split(counts)), batch_first=True), is_row


def corners_centre_sides(boxes: Tensor) -> Tensor:
    return torch.cat([boxes, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1)


class Mlp(nn.ModuleList):
    def __init__(self, inputs: int, inner: int, outputs: int, rate: float = 0.0) -> None:
        super().__init__([nn.Linear(inputs, inner), nn.Linear(inner, outputs)])
        self.rate = rate

    def forward(self, x: Tensor) -> Any:
        return self[1](dropout(self[0](x).relu(), self.rate, self.training))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.query, self.key_value, self.out = (nn.Linear(width, n * width, bias) for n in (1, 2, 1))
        self.heads = heads

    def forward(self, queries: Tensor, keys: Tensor, mask: Tensor | None = None) -> Any:
        parts = (self.query(queries), *self.key_value(keys).chunk(2, -1))
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        return self.out(scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2))


class ClassEmbedding(nn.Module):
    def __init__(self, run: Run) -> None:
        super().__init__()
        width = run.settings["head"]["embedding_width"]
        centred = torch.from_numpy(run.class_layer["embeddings"] - run.scaling["prompt_mean"])
        self.meanings = constant(0.4 * centred / centred.square().mean(1, keepdim=True).sqrt().clamp(min=1e-9))
        self.table = nn.Parameter(torch.zeros(len(run.classes), width))
        self.prompts = nn.Linear(centred.shape[1], width)

    def forward(self) -> Any:
        return self.table + self.prompts(self.meanings)


class Union(nn.Module):
    """u"""

    def __init__(self, grid_width: int, width: int) -> None:
        super().__init__()
        self.grid, self.geometry = nn.Linear(grid_width, width), Mlp(PAIR_GEOMETRY, width, width)

    def forward(self, graphs: Graphs) -> Any:
        cells = FEATURE_GAIN * self.grid(graphs.grid.float().flatten(0, 1))
        return (graphs.union_shares @ cells + self.geometry(graphs.geometry)).relu()


class OverBothRoles(nn.Module):
    """L[d_s; d_o]"""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.subject, self.object = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs)

    def forward(self, roles: Tensor, pairs: Tensor) -> Any:
        subjects, objects = roles.chunk(2, 1)
        return self.subject(subjects).index_select(0, pairs[:, 0]) + self.object(objects).index_select(0, pairs[:, 1])


class RunningMeans(nn.Module):
    """Each row holds a running mean of the sums that a step sees in each image, then one of their count."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.totals, self.observed = nn.Buffer(torch.zeros(rows, width + 1)), constant(torch.zeros(rows, width + 1))

    def observe(self, values: Tensor, rows: Tensor | None = None) -> None:
        counted = torch.cat([values.detach(), torch.ones(len(values), 1)], 1)
        self.observed += counted.sum(0) if rows is None else one_hot(rows, len(self.totals)).T.float() @ counted

    def end_step(self, images: int, rate: float) -> None:
        self.totals.lerp_(self.observed / images, rate)
        self.observed.zero_()

    def forward(self) -> Tensor:
        return self.totals[:, :-1] / self.totals[:, -1:].clamp(min=1e-30)
