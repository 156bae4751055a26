"""Trains a predicate classifier of your own on a cache, and has `relcache score` grade it.

    python train_in_pytorch.py CACHE predictions.jsonl

The task is predcls: boxes and classes are given. docs/cache-format.md describes the files that this reads.
"""

import argparse
import copy
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn


@dataclass
class Scene:
    name: str
    split: str
    size: Tensor  # [2]: width and height
    boxes: Tensor  # [objects, 4]
    labels: Tensor  # [objects]
    features: Tensor  # [objects, width]
    relations: Tensor  # [relations, 3]: subject, predicate and object


def read(path: Path) -> tuple[Any, dict[str, Tensor]]:
    """A file's metadata, and its tensors, which stay mapped."""
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["relcache"]), {key: file.get_tensor(key) for key in list(file.keys())}


def read_cache(cache: Path) -> tuple[Any, list[Scene]]:
    copies: dict[str, list[tuple[dict[str, Tensor], slice]]] = {}
    extraction = json.loads(max(cache.glob("extractions/[0-9]*.json")).read_text())
    for shard_name in sorted(extraction["shards"], reverse=True):
        about, shard = read(cache / "shards" / f"{shard_name}.safetensors")
        for i, name in enumerate(about["images"]):
            copies.setdefault(name, []).append((shard, slice(*shard["annotated_offsets"][i : i + 2])))

    about, table = read(cache / "labels" / f"{extraction['labels']}.safetensors")
    scenes = []
    for i, name in enumerate(about["images"]):
        objects, relations = (slice(*table[key][i : i + 2]) for key in ("object_offsets", "relation_offsets"))
        boxes, labels = table["object_boxes"][objects], table["object_labels"][objects].long()
        for shard, rows in copies.get(name, []):  # The newest copy that holds the labelled boxes wins.
            same = ((boxes[:, None] - shard["annotated_boxes"][rows]).abs() <= 0.01).all(2)
            if same.any(1).all():
                found = [int(rows.start + row.nonzero()[0]) for row in same]
                features = shard["annotated_features"][found].float()
                if "annotated_features_scales" in shard:
                    features *= shard["annotated_features_scales"][found].unsqueeze(1)
                split, triplets = about["splits"][table["splits"][i]], table["relations"][relations].long()
                scenes.append(Scene(name, split, table["sizes"][i], boxes, labels, features, triplets))
                break
    return about, scenes


def geometry(boxes: Tensor) -> Tensor:
    """[objects, 4] as fractions of the photo, to [subjects, objects, 16]."""
    s, o = torch.broadcast_tensors(boxes[:, None], boxes[None])
    s_size, o_size = s[..., 2:] - s[..., :2], o[..., 2:] - o[..., :2]
    shared = (s[..., 2:].minimum(o[..., 2:]) - s[..., :2].maximum(o[..., :2])).clamp(min=0)
    offset = (s[..., :2] + s[..., 2:] - o[..., :2] - o[..., 2:]) / (s_size + o_size)
    parts = [2 * (s - o), s_size.log() / 2, o_size.log() / 2, shared / s_size, shared / o_size, offset.tanh()]
    return torch.cat([*parts, 2 * shared], 2)


class Head(nn.Module):
    def __init__(self, width: int, classes: int, predicates: int, hidden: int = 256) -> None:
        super().__init__()
        self.look = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.5), nn.Linear(width, 32))
        self.name = nn.Embedding(classes, 96)
        self.roles = nn.Sequential(nn.Dropout(0.2), nn.Linear(128, 2 * hidden))
        self.place = nn.Sequential(nn.Linear(16, hidden), nn.ReLU(), nn.Linear(hidden, hidden))
        self.out = nn.Sequential(nn.ReLU(), nn.Dropout(0.3), nn.Linear(hidden, predicates + 1))

    def forward(self, scene: Scene) -> Any:
        """[subjects, objects, predicates + 1] logits, the last for "no relation"."""
        subjects, objects = self.roles(torch.cat([self.look(scene.features), self.name(scene.labels)], 1)).chunk(2, 1)
        return self.out(subjects[:, None] + objects[None] + self.place(geometry(scene.boxes / scene.size.repeat(2))))


def loss(head: Head, scene: Scene) -> Tensor:
    surprise = -head(scene).log_softmax(2)
    s, p, o = scene.relations.T
    unrelated = ~torch.eye(len(scene.boxes), dtype=torch.bool)
    unrelated[s, o] = False
    total: Tensor = surprise[s, o, p].sum() + 0.3 * surprise[unrelated][:, -1].sum()
    return total


@torch.no_grad()
def rank(head: Head, scene: Scene, top: int) -> list[tuple[int, int, int, float]]:
    """The best triplets with their scores, one predicate a pair."""
    scores, predicates = head.eval()(scene).softmax(2)[..., :-1].max(2)
    count = len(scene.boxes)
    best = scores.fill_diagonal_(-1).flatten().topk(min(top, count * (count - 1))).indices.tolist()
    return [(s, int(predicates[s, o]), o, float(scores[s, o])) for s, o in (divmod(i, count) for i in best)]


def recall(head: Head, scene: Scene) -> float:
    found = {triplet[:3] for triplet in rank(head, scene, 50)}
    return sum(tuple(triplet) in found for triplet in scene.relations.tolist()) / len(scene.relations)


def train(head: Head, scenes: list[Scene], epochs: int) -> Head:
    """Holds out every tenth image, and returns the head of the epoch that did best on those."""
    held_out, scenes = scenes[::10], [scene for i, scene in enumerate(scenes) if i % 10]
    optimizer = torch.optim.AdamW(head.parameters(), lr=3e-3, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    best = (-1.0, head)
    for epoch in range(epochs):
        for batch in torch.randperm(len(scenes)).split(8):
            optimizer.zero_grad()
            torch.stack([loss(head.train(), scenes[i]) for i in batch]).mean().backward()
            optimizer.step()
        schedule.step()
        score = sum(recall(head, scene) for scene in held_out) / len(held_out)
        print(f"epoch {epoch + 1}: validation R@50 {100 * score:.1f}", flush=True)
        if score > best[0]:
            best = (score, copy.deepcopy(head))
    return best[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("predictions", type=Path, help="the file to write")
    parser.add_argument("--epochs", type=int, default=15)
    arguments = parser.parse_args()
    subprocess.run(["relcache", "inspect", arguments.cache, "--verify"], check=True, stdout=subprocess.DEVNULL)

    torch.manual_seed(0)
    about, scenes = read_cache(arguments.cache)
    classes, predicates = about["classes"], about["predicates"]
    head = Head(scenes[0].features.shape[1], len(classes), len(predicates))
    related = [scene for scene in scenes if scene.split == "train" and len(scene.relations) and len(scene.boxes) > 1]
    head = train(head, related, arguments.epochs)

    with arguments.predictions.open("w") as file:
        for scene in (scene for scene in scenes if scene.split == "test"):
            things = zip(scene.labels.tolist(), scene.boxes.tolist(), strict=True)
            objects = [{"label": classes[label], "box": box, "score": 1.0} for label, box in things]
            relations = [
                {"subject": s, "predicate": predicates[p], "object": o, "score": score}
                for s, p, o, score in rank(head, scene, 100)
            ]
            print(json.dumps({"image": scene.name, "objects": objects, "relations": relations}), file=file)
    subprocess.run(["relcache", "score", arguments.predictions, "--truth", arguments.cache], check=True)


if __name__ == "__main__":
    main()
