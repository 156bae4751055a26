"""The default recipe's batches: matching and sampling for each image, then geometry for the whole batch at once."""

import numpy as np
import torch
from geometry import describe_boxes, describe_pairs, iou, standing
from stored import Array, Run, Truth
from torch import Tensor

Sample = dict[str, Array]
Batch = dict[str, Tensor]

MATCH = 0.5
PAIR_SMOOTHING = 3
CLASS_SMOOTHING = 10


class Prior:
    """The frequency prior, as dense tables."""

    def __init__(self, run: Run) -> None:
        classes, (subjects, objects) = len(run.classes), run.prior["class_pairs"].T
        pairs, predicates, counts = run.prior["triplets"].T
        self.counts = np.zeros((classes, classes, len(run.predicates)), np.float32)
        self.counts[subjects[pairs], objects[pairs], predicates] = counts
        self.together = np.zeros((classes, classes), np.float32)
        self.together[subjects, objects] = run.prior["box_pairs"][:, 0]
        self.by_class = self.counts.sum(1), self.counts.sum(0)
        totals = self.counts.sum((0, 1)) + 0.5
        self.imagined = CLASS_SMOOTHING * totals / totals.sum()
        self.one_hot = np.eye(len(run.predicates), dtype=np.float32)

    def seen(self, classes: Array, own: Array) -> Array:
        """[pairs, predicates] counts for [pairs, 2] classes, leaving out an image's `own` [n, 3] named triplets."""
        same = (classes[:, 0, None] == own[:, 0]) & (classes[:, 1, None] == own[:, 2])
        counts: Array = self.counts[classes[:, 0], classes[:, 1]] - same @ self.one_hot[own[:, 1]]
        return counts

    def __call__(self, classes: Array, own: Array) -> Array:
        """[pairs, 1 + predicates]: the chance of a relation, and of each predicate if there is one."""
        own_predicates, same = self.one_hot[own[:, 1]], [classes[:, role, None] == own[:, 2 * role] for role in (0, 1)]
        shares = self.seen(classes, own)
        seen, together = shares.sum(1), self.together[classes[:, 0], classes[:, 1]]
        for role in (0, 1):
            counts = self.by_class[role][classes[:, role]] - same[role] @ own_predicates + self.imagined
            shares += counts * (PAIR_SMOOTHING / 2 / counts.sum(1, keepdims=True))
        related = (np.minimum(seen, together) + 0.25) / (together + 2)
        return np.column_stack([related, shares / (seen[:, None] + PAIR_SMOOTHING)])


def match(image: Sample, truth: Truth) -> tuple[Array, Array]:
    """The detections that stand for a true object, and those objects. No object has two."""
    ious, same = iou(image["boxes"], truth.boxes), image["labels"][:, None] == truth.labels
    fits = ious >= MATCH
    claims = fits & ((fits * (2 * same + ious)).argmax(1)[:, None] == np.arange(len(truth.labels)))
    found = np.flatnonzero(claims.any(0))
    return np.where(claims, 2 * same + image["scores"][:, None], -1).argmax(0)[found], found


def objects_of(image: Sample, truth: Truth, annotated: slice, detected: Array | slice) -> Sample:
    """Some annotated boxes, then some detections, with every detection as a candidate to be judged."""
    size = np.tile(truth.size, 2).astype(np.float32)
    aspect, candidates = np.log(size[0] / size[1]), image["boxes"] * (1 / size)
    own = truth.boxes[annotated] * (1 / size)
    boxes = np.concatenate([own, candidates[detected]])
    return {
        "features": np.concatenate([image["annotated_features"][annotated], image["features"][detected]]),
        "boxes": boxes,
        "aspects": np.full(len(boxes), aspect),
        "detected": np.arange(len(boxes)) >= len(own),
        "standing": standing(candidates, image["scores"], image["labels"]),
        "candidate_boxes": candidates,
        "candidate_aspects": np.full(len(candidates), aspect),
        "candidate_labels": image["labels"].astype(np.int64) + 1,
    }


class Sampler:
    """What one image teaches in one step."""

    def __init__(self, run: Run) -> None:
        self.prior, self.negatives = Prior(run), run.settings["sampling"]["negatives"]

    def __call__(self, image: Sample, truth: Truth) -> Sample:
        detections, found = match(image, truth)
        kept = np.zeros(len(image["scores"]), np.float32)
        kept[detections] = 1
        triplets = sorted({(s, p, o) for s, p, o in truth.relations.tolist() if s != o})
        subjects, predicates, objects = np.array(triplets, np.int64).reshape(-1, 3).T
        count = len(truth.labels)
        cells, related = subjects * count + objects, np.zeros(count * count, bool)
        related[cells] = True
        positives, unrelated = np.flatnonzero(related), np.flatnonzero(~(related | np.eye(count, dtype=bool).ravel()))
        negatives = np.random.permutation(unrelated)[: self.negatives]
        chosen = np.concatenate([positives, negatives])
        pairs, weights = np.column_stack(np.divmod(chosen, count)), np.ones(len(chosen), np.float32)
        weights[len(positives) :] = len(unrelated) / max(len(negatives), 1)
        own = np.column_stack([truth.labels[subjects], predicates, truth.labels[objects]])
        return objects_of(image, truth, slice(None), detections) | {
            "labels": np.concatenate([truth.labels, truth.labels[found]]),
            "kept": kept,
            "pairs": pairs,
            "prior": self.prior(truth.labels[pairs], own),
            "related": related[chosen].astype(np.float32),
            "weights": weights,
            "true_pairs": positives.searchsorted(cells),
            "true_predicates": predicates,
        }


def collate(samples: list[Sample]) -> Batch:
    joined = {key: np.concatenate([sample[key] for sample in samples]) for key in samples[0]}
    for indices, into in (("pairs", "boxes"), ("true_pairs", "pairs")):
        starts = np.cumsum([0] + [len(sample[into]) for sample in samples[:-1]])
        joined[indices] = np.concatenate([s[indices] + start for s, start in zip(samples, starts, strict=True)])
    boxes, (subjects, objects) = joined.pop("boxes"), joined["pairs"].T
    described = describe_boxes(boxes, joined.pop("aspects"))
    candidates = describe_boxes(joined.pop("candidate_boxes"), joined.pop("candidate_aspects"))
    between = describe_pairs(boxes[subjects], boxes[objects])
    joined["values"] = np.column_stack([described, joined.pop("detected"), np.ones(len(boxes), np.float32)])
    joined["candidates"] = np.column_stack([joined.pop("standing"), candidates])
    joined["geometry"] = np.column_stack([described[subjects], described[objects], between])
    return {key: torch.from_numpy(array) for key, array in joined.items()}
