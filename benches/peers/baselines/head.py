"""What all the heads share: the object classifier, the losses, and the names of their weights."""

import re
from collections import defaultdict
from typing import Any

import torch
from head import Classifier, constant
from recorded import Graphs, Step
from stored import Run
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout

from .layers import FEATURE_GAIN, ClassEmbedding, Mlp, OverBothRoles, Union

Losses = dict[str, Tensor]


def stored_name(name: str) -> str:
    """relcache's name for an entry of the state dict."""
    if lstm := re.fullmatch(r"(.*)\.lstm\.(.*)_l0(_reverse)?", name):
        return f"{lstm[1]}.{'rightward' if lstm[3] else 'leftward'}.{lstm[2]}"
    return name.removesuffix(".totals")


def weighted_cross_entropy(logits: Tensor, graphs: Graphs) -> Tensor:
    return cross_entropy(logits, graphs.targets, reduction="none") @ graphs.weights


class Baseline(nn.Module):
    def __init__(self, run: Run, grid_width: int) -> None:
        super().__init__()
        self.settings, self.slots = run.settings["head"], 1 + len(run.predicates)
        self.accuracy = run.settings["loss"]["accuracy"]
        self.width, self.rate, self.feature_width = (
            self.settings["width"],
            self.settings["dropout"],
            len(run.scaling["mean"]),
        )
        self.mean, self.spread = constant(run.scaling["mean"]), constant(run.scaling["spread"])
        self.classifier = Classifier(run, self.feature_width, self.rate * 2 / 3)

    def pair_loss(self, logits: Tensor, graphs: Graphs) -> Tensor:
        """The cross-entropy of each true predicate, in which a pair with several pays only once for being related."""
        related = logits[:, 1:].logsumexp(1) - logits.logsumexp(1)
        costs = (graphs.targets.sum(1) - 1) * related
        if self.accuracy:
            costs = costs + self.accuracy * (graphs.targets[:, 1:] * (1 - logits[:, 1:].softmax(1))).sum(1)
        return weighted_cross_entropy(logits, graphs) + costs @ graphs.weights

    def drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.rate, self.training)

    def x(self, layer: nn.Module, graphs: Graphs) -> Tensor:
        """The features, projected."""
        return self.drop(FEATURE_GAIN * layer((graphs.features.float() - self.mean) / self.spread))

    def forward(self, graphs: Graphs) -> tuple[Tensor, Losses]:
        """[pairs, 1 + predicates] logits for one softmax, and in training the losses, summed over the images."""
        raise NotImplementedError

    def losses_of_weights(self) -> Losses:
        return {}

    def losses(self, step: Step) -> Losses:
        """Each one's mean over the step's images."""
        features = step.objects["features"].float()
        classes, keep = self.classifier(step.objects, features, (features - self.mean) / self.spread)
        sums: dict[str, Any] = defaultdict(float)
        sums["classes"] = cross_entropy(classes, step.objects["labels"], reduction="sum")
        sums["detections"] = binary_cross_entropy_with_logits(keep, step.objects["kept"], reduction="sum")
        for graphs in step.sets:
            for name, loss in self(graphs)[1].items():
                sums[name] += loss
        return {name: total / step.images for name, total in sums.items()} | self.losses_of_weights()


class WithContext(Baseline):
    """What Motifs, the Transformer and VCTree have before their context and after it."""

    def __init__(self, run: Run, grid_width: int) -> None:
        super().__init__(run, grid_width)
        self.pair_width, code = self.settings["pair_width"], -(-self.width // 4)
        self.again_width = self.settings["feature_width"] + self.settings["embedding_width"]
        self.z_width = self.again_width + code
        self.appearance = nn.Linear(self.feature_width, self.settings["feature_width"])
        self.embedding1, self.embedding2, self.box_code = ClassEmbedding(run), ClassEmbedding(run), Mlp(9, 32, code)
        self.split, self.pair = nn.Linear(self.width, 2 * self.width), OverBothRoles(self.width, self.pair_width)
        self.union = Union(grid_width, self.pair_width)
        self.frequency = nn.Parameter(torch.zeros(1 + len(run.prior["class_pairs"]), self.slots))

    def inputs(self, graphs: Graphs) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """x, e, b, z and [E₂(label); x]."""
        x, (starts, ends) = self.x(self.appearance, graphs), graphs.boxes.chunk(2, 1)
        e, e2 = (self.drop(table().index_select(0, graphs.labels)) for table in (self.embedding1, self.embedding2))
        b = 4 * torch.cat([ends - starts, (starts + ends) / 2, graphs.boxes, (ends - starts).prod(1, True)], 1) - 2
        return x, e, b, torch.cat([x, e, self.box_code(b).relu()], 1), torch.cat([e2, x], 1)

    def frequency_bias(self, graphs: Graphs) -> Any:
        related = graphs.prior[:, :1]
        chances = torch.cat([1 - related, related * graphs.prior[:, 1:]], 1)
        return self.frequency.index_select(0, graphs.table_rows) + self.settings["prior_weight"] * chances.log()

    def gated_union(self, out: nn.Module, roles: Tensor, graphs: Graphs) -> Any:
        """L(q ⊙ u) + B"""
        return out(self.drop(self.pair(roles, graphs.pairs) * self.union(graphs))) + self.frequency_bias(graphs)
