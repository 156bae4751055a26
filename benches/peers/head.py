"""relcache's default head and object classifier in PyTorch. A run's head.safetensors is its state dict."""

import torch
from batches import Batch
from stored import Array, Run
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout, elu, linear, silu

KEEP_WIDTH = 64
OBJECT, CANDIDATE, PAIR = 10, 20, 56


def constant(values: Array | Tensor | list[float]) -> Tensor:
    return nn.Buffer(torch.as_tensor(values), persistent=False)


class Classifier(nn.Module):
    """Corrects the detector's class logits, and judges whether a detection stands for a true object."""

    def __init__(self, run: Run, width: int, rate: float) -> None:
        super().__init__()
        classes, self.rate = len(run.classes), rate
        self.weight, self.bias, self.embeddings = (
            constant(run.class_layer[k]) for k in ("weight", "bias", "embeddings")
        )
        self.box_gains = constant([0.5] * (OBJECT - 2) + [3.0] * 2)
        self.trust = nn.Parameter(torch.zeros(1, 2))
        self.by_feature = nn.Parameter(torch.zeros(classes, width))
        self.by_box = nn.Parameter(torch.zeros(classes, OBJECT))
        self.keep_label = nn.Parameter(torch.zeros(1 + classes, KEEP_WIDTH))
        self.keep_in, self.keep_out = nn.Linear(CANDIDATE, KEEP_WIDTH), nn.Linear(KEEP_WIDTH, 1)

    def forward(self, batch: Batch, features: Tensor, standard: Tensor) -> tuple[Tensor, Tensor]:
        """[objects, classes] class logits and [candidates] keep logits."""
        outputs, values = linear(features, self.weight, self.bias), batch["values"]
        direction = outputs[:, :-2] / (outputs[:, :-2].norm(dim=1, keepdim=True) + 1e-6)
        logits = (linear(direction, self.embeddings) + outputs[:, -2:-1]) * (elu(outputs[:, -1:]) + 1)
        learned = 0.0175 * linear(standard, self.by_feature) + linear(values * self.box_gains, self.by_box)
        classes = learned.addcmul(logits - logits.mean(1, keepdim=True), 3 * linear(values[:, -2:], self.trust) + 2)
        hidden = self.keep_in(batch["candidates"]) + self.keep_label.index_select(0, batch["candidate_labels"])
        return classes, self.keep_out(dropout(silu(hidden), self.rate, self.training)).view(-1) - 1.5


class Head(nn.Module):
    def __init__(self, run: Run) -> None:
        super().__init__()
        wide, width = run.settings["head"]["width"], len(run.scaling["mean"])
        narrow = wide // 2
        self.rate, self.accuracy = run.settings["head"]["dropout"], run.settings["loss"]["accuracy"]
        self.mean, self.spread = constant(run.scaling["mean"]), constant(run.scaling["spread"])
        centred = torch.from_numpy(run.class_layer["embeddings"] - run.scaling["prompt_mean"])
        self.meanings = constant(0.4 * centred / centred.square().mean(1, keepdim=True).sqrt().clamp(min=1e-9))
        self.classifier = Classifier(run, width, self.rate * 2 / 3)
        self.classes = nn.Parameter(torch.empty(len(run.classes), narrow).uniform_(-0.17, 0.17))
        self.prompts, self.features = nn.Linear(centred.shape[1], narrow), nn.Linear(width, narrow)
        self.subject, self.object = nn.Linear(narrow, wide), nn.Linear(narrow, wide)
        self.geometry, self.middle = nn.Linear(PAIR, wide), nn.Linear(wide, wide)
        self.out = nn.Linear(wide, 1 + len(run.predicates))
        for name, parameter in self.named_parameters():
            if name.endswith("bias") or name == "out.weight":
                nn.init.zeros_(parameter)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The classifier's two outputs, and [pairs, 1 + predicates] logits: of a relation, then of each predicate."""
        features, labels, (subjects, objects) = batch["features"].float(), batch["labels"], batch["pairs"].T
        standard = (features - self.mean) / self.spread
        embedded = self.classes.index_select(0, labels) + self.prompts(self.meanings.index_select(0, labels))
        embedded = dropout(embedded + 0.1 * self.features(standard), self.rate * 2 / 3, self.training)
        x = self.subject(embedded).index_select(0, subjects) + self.object(embedded).index_select(0, objects)
        x = dropout(silu(x + self.geometry(batch["geometry"])), self.rate, self.training)
        x = dropout(silu(self.middle(x)), self.rate, self.training)
        start = 0.3 * batch["prior"].log()
        start[:, 0] = -1.5
        classes, keep = self.classifier(batch, features, standard)
        return classes, keep, self.out(x) + start

    def loss(self, batch: Batch) -> Tensor:
        """Summed over the batch's images."""
        classes, keep, logits = self(batch)
        rows = logits.index_select(0, batch["true_pairs"])[:, 1:]
        surprise = cross_entropy(rows, batch["true_predicates"], reduction="none")
        total: Tensor = (
            cross_entropy(classes, batch["labels"], reduction="sum")
            + binary_cross_entropy_with_logits(keep, batch["kept"], reduction="sum")
            + binary_cross_entropy_with_logits(logits[:, 0], batch["related"], batch["weights"], reduction="sum")
            + (surprise + self.accuracy * (1 - (-surprise).exp())).sum()
        )
        return total
