"""The Transformer of Scene-Graph-Benchmark.pytorch."""

from typing import Any

import torch
from recorded import Graphs
from stored import Run
from torch import Tensor, nn

from .head import Losses, WithContext
from .layers import Attention, Mlp, OverBothRoles, padded


class Layer(nn.Module):
    def __init__(self, settings: Any) -> None:
        super().__init__()
        width, self.dropout = settings["width"], nn.Dropout(settings["dropout"])
        self.attention = Attention(width, settings["heads"], bias=True)
        self.feed_forward = Mlp(width, settings["inner_width"], width)
        self.norm0, self.norm1 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, mask: Tensor) -> Any:
        x = self.norm0(x + self.dropout(self.attention(x, x, mask)))
        return self.norm1(x + self.dropout(self.feed_forward(x)))


class Encoder(nn.Module):
    def __init__(self, inputs: int, layers: int, settings: Any) -> None:
        super().__init__()
        self.project, self.layers = nn.Linear(inputs, settings["width"]), [Layer(settings) for _ in range(layers)]
        for number, layer in enumerate(self.layers):
            self.add_module(str(number), layer)

    def forward(self, rows: Tensor, counts: list[int]) -> Tensor:
        x, is_row = padded(self.project(rows), counts)
        for layer in self.layers:
            x = layer(x, is_row[:, None, None])
        return x[is_row]


class Transformer(WithContext):
    def __init__(self, run: Run, grid_width: int) -> None:
        super().__init__(run, grid_width)
        self.object_context = Encoder(self.z_width, self.settings["object_layers"], self.settings)
        self.edge_context = Encoder(self.again_width + self.width, self.settings["edge_layers"], self.settings)
        self.out, self.direct = nn.Linear(self.pair_width, self.slots), OverBothRoles(self.width, self.slots)

    def forward(self, graphs: Graphs) -> tuple[Tensor, Losses]:
        *_, z, again = self.inputs(graphs)
        c = self.object_context(z, graphs.counts)
        roles = self.split(self.edge_context(torch.cat([again, c], 1), graphs.counts))
        logits = self.gated_union(self.out, roles, graphs) + self.direct(roles, graphs.pairs)
        return logits, {"pairs": self.pair_loss(logits, graphs)}
