"""Loads a run's weights into head.py, and prints how far its scores are from those that `relcache predict` printed."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from batches import MATCH, Prior, Sample, collate, objects_of
from geometry import iou
from head import Head
from safetensors.torch import load_file
from stored import Array, Run, Truth, read_images, read_truth


def relabel(scores: Array, boxes: Array) -> tuple[Array, Array]:
    """Labels and their scores. The best detection left takes its label, and bars it to those that overlap it."""
    same, left = iou(boxes, boxes) > MATCH, np.ones(len(boxes), bool)
    while left.any():
        winner = np.where(left, scores.max(1), -1).argmax()
        left[winner] = False
        scores[left & same[winner], scores[winner].argmax()] = 0
    return scores.argmax(1), scores.max(1)


def predict(head: Head, prior: Prior, image: Sample, truth: Truth, detect: bool) -> tuple[Array, Array, Array]:
    """Boxes, labels, and [subjects, objects, predicates] scores."""
    every, none = slice(None), slice(0)
    objects = objects_of(image, truth, *((none, every) if detect else (every, none)))
    count = len(objects["boxes"])
    pairs, nothing = np.argwhere(np.ones((count, count))), np.zeros((0, 3), np.int64)

    def forward(labels: Array) -> Any:
        known = {"labels": labels, "pairs": pairs, "prior": prior(labels[pairs], nothing), "true_pairs": nothing}
        return head(collate([objects | known]))

    boxes, labels, scores = truth.boxes, truth.labels, np.ones(count)
    if detect:
        classes, keep, _ = forward(np.zeros(count, np.int64))
        boxes = image["boxes"]
        labels, scores = relabel((classes.softmax(1) * keep.sigmoid()[:, None]).numpy(), boxes)
    logits = forward(labels)[2]
    chances = (logits[:, :1].sigmoid() * logits[:, 1:].softmax(1)).view(count, count, -1).numpy()
    return boxes, labels, chances * (np.outer(scores, scores) * (1 - np.eye(count)))[..., None]


def differences(printed: Any, run: Run, boxes: Array, labels: Array, scores: Array) -> list[float]:
    """Relative, for each printed triplet: from the same triplet here, and from the one of the same rank."""
    places = [
        (np.abs(boxes - thing["box"]).max(1) < 0.01) & (labels == run.classes.index(thing["label"]))
        for thing in printed["objects"]
    ]
    found = []
    for relation, ranked in zip(printed["relations"], np.sort(scores.max(2), axis=None)[::-1], strict=False):
        alike = scores[places[relation["subject"]]][:, places[relation["object"]]]
        same = np.abs(alike[..., run.predicates.index(relation["predicate"])] / relation["score"] - 1).min(initial=1)
        found.append(float(max(same, abs(ranked / relation["score"] - 1))))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "cache", "predcls", "sgdet"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    run, truth, images = Run(arguments.run), read_truth(arguments.cache), dict(read_images(arguments.cache))
    head, prior = Head(run).eval(), Prior(run)
    head.load_state_dict(load_file(arguments.run / "head.safetensors"))
    report = {}
    for task in ("predcls", "sgdet"):
        found = []
        for printed in map(json.loads, getattr(arguments, task).read_text().splitlines()):
            name = printed["image"]
            found += differences(printed, run, *predict(head, prior, images[name], truth[name], task == "sgdet"))
        report[task] = {"triplets": len(found), "largest_difference": max(found)}
    print(json.dumps(report))


if __name__ == "__main__":
    with torch.inference_mode():
        main()
