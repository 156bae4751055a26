"""Reads relcache's caches and runs, so that the peers work on the very same data."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

Array = NDArray[Any]


@dataclass
class Truth:
    size: Array  # width and height
    boxes: Array  # [objects, 4], in pixels
    labels: Array  # [objects]
    relations: Array  # [relations, 3]: subject, predicate, object


def read(path: Path) -> tuple[dict[str, Array], Any]:
    """A file's tensors and its metadata."""
    with safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in list(file.keys())}, json.loads(file.metadata()["relcache"])


def rows(offsets: Array, index: int) -> slice:
    return slice(offsets[index], offsets[index + 1])


def read_truth(cache: Path) -> dict[str, Truth]:
    """The annotations of a cache that was written once."""
    (path,) = (cache / "labels").glob("*.safetensors")
    columns, about = read(path)
    truth = {}
    for index, name in enumerate(about["images"]):
        objects, relations = rows(columns["object_offsets"], index), rows(columns["relation_offsets"], index)
        boxes, labels = columns["object_boxes"][objects], columns["object_labels"][objects].astype(np.int64)
        truth[name] = Truth(columns["sizes"][index], boxes, labels, columns["relations"][relations].astype(np.int64))
    return truth


def read_images(cache: Path) -> Iterator[tuple[str, dict[str, Array]]]:
    """Each image's name, and its columns under the names that extract_transformers.py gives them."""
    for path in sorted((cache / "shards").glob("*.safetensors")):
        columns, about = read(path)
        for index, name in enumerate(about["images"]):
            detected = rows(columns["detection_offsets"], index)
            image = {key: columns[f"detection_{key}"][detected] for key in ("boxes", "labels", "scores", "features")}
            image["annotated_features"] = columns["annotated_features"][rows(columns["annotated_offsets"], index)]
            if "grid" in columns:
                image["grid"] = np.split(columns["grid"], len(about["images"]))[index]
            yield name, image


class Run:
    """What a run fixes before it trains. The peers serve OWL-ViT caches, whose labels are the dataset's classes."""

    def __init__(self, folder: Path) -> None:
        manifest = json.loads((folder / "run.json").read_text())
        self.settings = manifest["settings"]
        self.classes: list[str] = manifest["vocabulary"]["classes"]
        self.predicates: list[str] = manifest["vocabulary"]["predicates"]
        self.prior = read(folder / "prior.safetensors")[0]
        self.scaling = read(folder / "scaling.safetensors")[0]
        self.class_layer, about = read(folder / "classes.safetensors")
        if about != {"kind": "prompted", "labels": self.classes}:
            raise SystemExit(f"{folder}: the detector was not prompted with the run's classes")
