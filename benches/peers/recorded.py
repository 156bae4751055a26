"""The steps that `relcache measure record` wrote, as tensors in memory. All that depends on no weight is made here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from batches import Batch, Prior, Sample, objects_of
from geometry import describe_boxes, describe_pairs, overlap
from stored import Array, Run, read_images, read_truth
from torch import Tensor


@dataclass
class Graphs:
    """The annotated objects of a step's images, or their detections, with the sampled pairs."""

    counts: list[int]  # objects in each image
    has_pairs: Tensor  # [images]
    features: Tensor  # [objects, width], as stored
    labels: Tensor
    boxes: Tensor  # as fractions of the image
    overlaps: Tensor  # [objects, 6]: VCTree's k
    grid: Tensor  # [images, cells, width], as stored
    pairs: Tensor  # [pairs, 2]
    pair_counts: list[int]
    geometry: Tensor
    union_shares: Tensor  # [pairs, images × cells]
    prior: Tensor  # [pairs, 1 + predicates]: the chance of a relation, then of each predicate
    seen: Tensor  # [pairs]: the triplets of the pair's classes in other images
    table_rows: Tensor  # [pairs]: of the frequency table
    targets: Tensor  # [pairs, 1 + predicates]
    weights: Tensor


@dataclass
class Step:
    images: int
    objects: Batch  # for the object classifier
    sets: list[Graphs]


def overlaps(boxes: Array) -> Array:
    shared, areas = overlap(boxes[:, None], boxes), np.prod(boxes[:, 2:] - boxes[:, :2], 1)
    met, ious = (shared > 0).sum(1), shared / np.maximum(areas[:, None] + areas - shared, 1e-12)
    sums = np.column_stack([shared.sum(1), ious.sum(1)])
    return np.asarray(np.log1p(np.column_stack([met, sums, sums / np.maximum(met, 1)[:, None], areas])))


def union_shares(subjects: Array, objects: Array, side: int) -> Array:
    unions = np.column_stack([np.minimum(subjects, objects)[:, :2], np.maximum(subjects, objects)[:, 2:]])
    cells = np.array([[x, y, x + 1, y + 1] for y in range(side) for x in range(side)]) / side
    shares: Array = overlap(unions[:, None], cells) / np.prod(unions[:, 2:] - unions[:, :2], 1, keepdims=True)
    return shares


def tensor(values: Array) -> Tensor:
    return torch.from_numpy(values.astype(np.float32) if values.dtype == np.float64 else values)


def joined(samples: list[Sample]) -> Batch:
    return {key: tensor(np.concatenate([sample[key] for sample in samples])) for key in samples[0]}


class Reader:
    def __init__(self, run: Run, cache: Path) -> None:
        self.truth, self.images, self.prior = read_truth(cache), dict(read_images(cache)), Prior(run)
        self.slots, self.rows = 1 + len(run.predicates), np.zeros((len(run.classes),) * 2, np.int64)
        self.rows[tuple(run.prior["class_pairs"].T)] = 1 + np.arange(len(run.prior["class_pairs"]))

    def graph(self, about: Any, which: int) -> Sample:
        """One set of one image."""
        image, drawn = self.images[about["image"]], about["sets"][which]
        taken = (slice(0), np.array(drawn["rows"], np.int64)) if which else (slice(None), slice(0))
        objects = objects_of(image, self.truth[about["image"]], *taken)
        boxes, labels = objects["boxes"], np.array(drawn["labels"], np.int64)
        pairs = np.array([pair[0] for pair in drawn["pairs"]], np.int64).reshape(-1, 2)
        own = np.array(about["triplets"], np.int64).reshape(-1, 3)
        targets = np.zeros((len(pairs), self.slots))
        for row, (_, _, predicates) in zip(targets, drawn["pairs"], strict=True):
            row[[1 + predicate for predicate in predicates] or 0] = 1
        described, seen = describe_boxes(boxes, objects["aspects"]), self.prior.seen(labels[pairs], own).sum(1)
        grid, ends = image["grid"].reshape(1, -1, image["grid"].shape[-1]), boxes[pairs.T]
        return {
            "has_pairs": np.array([len(pairs) > 0]),
            "features": objects["features"],
            "labels": labels,
            "boxes": boxes,
            "overlaps": overlaps(boxes),
            "grid": grid,
            "pairs": pairs,
            "geometry": np.column_stack([*described[pairs.T], describe_pairs(*ends)]),
            "union_shares": union_shares(ends[0], ends[1], round(grid.shape[1] ** 0.5)),
            "prior": self.prior(labels[pairs], own),
            "seen": seen,
            "table_rows": self.rows[tuple(labels[pairs].T)] * (seen > 0),
            "targets": targets,
            "weights": np.array([pair[1] for pair in drawn["pairs"]], np.float32),
        }

    def graphs(self, images: list[Any], which: int) -> Graphs:
        graphs = [self.graph(about, which) for about in images if about["sets"][which]["labels"]]
        counts, pair_counts = ([len(graph[key]) for graph in graphs] for key in ("labels", "pairs"))
        columns = joined(graphs)
        columns["pairs"] += tensor(np.repeat(np.cumsum([0, *counts[:-1]]), pair_counts))[:, None]
        columns["union_shares"] = torch.block_diag(*columns["union_shares"].split(pair_counts))
        return Graphs(counts=counts, pair_counts=pair_counts, **columns)

    def objects(self, about: Any) -> Sample:
        rows = np.array(about["sets"][1]["rows"], np.int64)
        known = objects_of(self.images[about["image"]], self.truth[about["image"]], slice(None), rows)
        labels = [np.where(own["matched"], own["labels"], -100) for own in about["sets"]]
        described = describe_boxes(known["boxes"], known["aspects"])
        candidates = describe_boxes(known["candidate_boxes"], known["candidate_aspects"])
        return {
            "features": known["features"],
            "values": np.column_stack([described, known["detected"], np.ones(len(described))]),
            "candidates": np.column_stack([known["standing"], candidates]),
            "candidate_labels": known["candidate_labels"],
            "labels": np.concatenate(labels).astype(np.int64),
            "kept": np.array(about["kept"], np.float32),
        }

    def step(self, about: Any) -> Step:
        images = about["images"]
        sets = [self.graphs(images, which) for which in (0, 1) if any(own["sets"][which]["pairs"] for own in images)]
        return Step(len(images), joined([self.objects(own) for own in images]), sets)
