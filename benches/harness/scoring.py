"""`relcache score` against sgbench, each as a whole process from files to figures."""

import itertools
import json
import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import data
from .bench import Bench, Samples
from .data import Scene
from .process import Figures
from .table import Row, agreement, compare, seconds

OBJECTS = 20
TRIPLETS = 100
RECALLS = ("R@20", "R@50", "R@100")
CHECKED_IMAGES = 1000


def prediction(scene: Scene, header: Scene, draw: random.Random) -> Scene:
    """The true boxes a little moved, some of classes that are not there, and most true triplets among random ones."""
    objects = []
    for thing in scene["objects"]:
        x1, y1, x2, y2 = thing["box"]
        moves = (side * draw.uniform(0, 0.04) for side in [x2 - x1, y2 - y1] * 2)
        objects.append(
            {"label": thing["label"], "box": [round(a + b, 1) for a, b in zip(thing["box"], moves, strict=True)]}
        )
    absent = sorted(set(header["classes"]) - {thing["label"] for thing in objects})
    while absent and len(objects) < OBJECTS:
        objects.append({"label": draw.choice(absent), "box": data.random_box(draw, 500, 375)})
    pairs = {(r["subject"], r["object"]): r["predicate"] for r in scene["relations"] if draw.random() < 0.6}
    others = list(itertools.permutations(range(len(objects)), 2))
    for pair in draw.sample(others, min(len(others), max(TRIPLETS - len(pairs), 0))):
        pairs.setdefault(pair, draw.choice(header["predicates"]))
    relations = [
        {"subject": s, "predicate": predicate, "object": o, "score": round(1 / (1 + rank), 6)}
        for rank, ((s, o), predicate) in enumerate(draw.sample(list(pairs.items()), len(pairs)))
    ]
    scored = [thing | {"score": round(draw.random(), 3)} for thing in objects]
    return {"image": scene["image"], "objects": scored, "relations": relations}


def write_inputs(folder: Path, header: Scene, scenes: list[Scene]) -> None:
    """The same truth and predictions, in each program's format."""
    classes, predicates = ({name: i for i, name in enumerate(header[key])} for key in ("classes", "predicates"))

    def boxes(scene: Scene, key: str) -> list[Scene]:
        return [{key: classes[thing["label"]], "bbox": thing["box"]} for thing in scene["objects"]]

    def triplets(scene: Scene) -> list[tuple[int, int, int]]:
        return [(r["subject"], r["object"], predicates[r["predicate"]]) for r in scene["relations"]]

    draw = random.Random(0)
    predictions = [prediction(scene, header, draw) for scene in scenes]
    folder.mkdir()
    data.write_lines(folder / "truth.jsonl", [header, *(scene | {"split": "test"} for scene in scenes)])
    data.write_lines(folder / "predictions.jsonl", predictions)
    truth = [{"image_id": s["image"], "annotations": boxes(s, "category_id"), "relations": triplets(s)} for s in scenes]
    # sgbench asks this whether it holds each image, which a list would answer slowly.
    tested = {scene["image"]: True for scene in scenes}
    whole = {"predicate_classes": header["predicates"], "test_image_ids": tested, "data": truth}
    (folder / "truth.json").write_text(json.dumps(whole))
    images = [
        {"id": p["image"], "annotation": boxes(p, "category"), "triplets": triplets(p), "ng_triplets": triplets(p)}
        for p in predictions
    ]
    (folder / "predictions.json").write_text(json.dumps({"version": 1, "images": images}))


def unambiguous(scene: Scene) -> bool:
    """Whether the two programs' protocols coincide on a scene.

    sgbench gives a predicted box to one true box only, and counts a repeated triplet once.
    """
    triplets = [(r["subject"], r["predicate"], r["object"]) for r in scene["relations"]]
    alike = ((a["box"], b["box"]) for a, b in itertools.combinations(scene["objects"], 2) if a["label"] == b["label"])
    touching = any(a[0] <= b[2] and b[0] <= a[2] and a[1] <= b[3] and b[1] <= a[3] for a, b in alike)
    return not touching and len({(s, p, o) for s, p, o in triplets if s != o}) == len(triplets)


def inputs(bench: Bench, count: int, only_unambiguous: bool = False) -> Path:
    def make(folder: Path) -> None:
        header, scenes = data.read_lines(data.scenes(bench))
        chosen = [scene for scene in scenes if scene["relations"] and (not only_unambiguous or unambiguous(scene))]
        repeated = zip(range(count), itertools.cycle(chosen))
        write_inputs(folder, header, [scene | {"image": f"{number}.jpg"} for number, scene in repeated])

    return bench.kept(f"{'checked' if only_unambiguous else 'scored'}-{data.tag(bench.options.scenes)}-{count}", make)


def relcache(bench: Bench, folder: Path) -> Figures:
    printed = bench.relcache("score", folder / "predictions.jsonl", "--truth", folder / "truth.jsonl", "--json")
    return {key: value for key, value in printed.figures().items() if key != "about"}


def sgbench(bench: Bench, folder: Path, workers: int) -> Figures:
    return bench.peer("score_sgbench", folder / "truth.json", folder / "predictions.json", "--workers", workers)


def recalls(work: str, ours: Samples, theirs: Samples) -> Row:
    mine, other = (" / ".join(f"{100 * samples[key]:.3f}" for key in RECALLS) for samples in (ours, theirs))
    return Row(f"check: R@20 / 50 / 100 {work}", mine, f"sgbench: {other}")


def score(bench: Bench) -> Iterator[Row]:
    count = bench.options.scored_images
    folder = inputs(bench, count)
    trials = {
        n: bench.once(f"sgbench-trial-{n}", partial(sgbench, bench, folder, n)) for n in (0, bench.options.threads)
    }
    workers = min(trials, key=lambda n: trials[n].median("wall_seconds") or float("inf"))
    ours, theirs = bench.in_turn(
        {"score": partial(relcache, bench, folder), "sgbench": partial(sgbench, bench, folder, workers)}
    )
    name = f"sgbench (workers {workers})"
    yield compare(f"`score` on {count:,} images", ours, name, theirs, "wall_seconds", seconds, 10, "resident_bytes")
    if not (ours.runs and theirs.runs):
        return
    yield recalls("on those, where the protocols differ on overlapping true boxes of one class", ours, theirs)
    folder = inputs(bench, CHECKED_IMAGES, only_unambiguous=True)
    ours, theirs = Samples([relcache(bench, folder)]), Samples([sgbench(bench, folder, 0)])
    row = recalls(f"on {CHECKED_IMAGES:,} images where they coincide", ours, theirs)
    row.target, row.verdict = "equal", agreement(all(abs(ours[key] - theirs[key]) < 1e-9 for key in RECALLS))
    yield row
