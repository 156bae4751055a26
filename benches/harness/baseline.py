"""Training and evaluation beside another build of relcache, and what they cost a device."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import data
from .bench import Bench
from .process import Figures, Unavailable, run
from .table import Row, agreement, compare, number, speed, verdict
from .training import train_command

CROWD = 120
FEW, MORE = 4, 64


def crowded_cache(bench: Bench, images: int) -> Path:
    """Images that each hold the next scenes' boxes and triplets, up to CROWD objects, with random features."""

    def crowds() -> Iterator[data.Scene]:
        header, scenes = data.read_lines(data.scenes(bench))
        yield header
        source = iter(scenes * (CROWD * MORE // len(scenes) + 1))
        for image in range(MORE):
            objects: list[data.Scene] = []
            relations: list[data.Scene] = []
            while (first := len(objects)) < CROWD:
                scene = next(source)
                scales = [800 / scene["width"], 600 / scene["height"]] * 2
                for thing in scene["objects"]:
                    objects.append(thing | {"box": [a * b for a, b in zip(thing["box"], scales, strict=True)]})
                relations += [r | {end: r[end] + first for end in ("subject", "object")} for r in scene["relations"]]
            kept = [r for r in relations if max(r["subject"], r["object"]) < CROWD]
            yield {"image": f"{image}.jpg", "width": 800, "height": 600, "objects": objects[:CROWD], "relations": kept}

    name = f"crowds-{data.tag(bench.options.scenes)}"
    scenes = bench.kept(f"{name}.jsonl", lambda path: data.write_lines(path, crowds()))
    return bench.kept(
        f"{name}-{images}", lambda path: bench.relcache("measure", "fill", scenes, "--cache", path, "--images", images)
    )


def scoring(bench: Bench, images: int) -> list[object]:
    folder = crowded_cache(bench, images)
    return ["--cache", folder, "--labels", folder, "--split", "train", "--task", "predcls", *bench.device]


def train(bench: Bench, binary: Path, name: str) -> Figures:
    folder = bench.fresh(name)
    command = train_command(data.warm_cache(bench, bench.options.images), folder, 1)
    figures = run([binary, *command, *bench.device, "--json"], bench.environment()).figures()
    return figures | {"loss": json.loads((folder / "metrics.jsonl").read_text())["loss"]}


def evaluate(bench: Bench, binary: Path) -> Figures:
    """The slope between a short evaluation and a long one, which leaves out the program's start."""
    command = [binary, "eval", "--run", bench.options.work / "run-baseline", "--json"]
    few, more = (run([*command, *scoring(bench, images)], bench.environment()).figures() for images in (FEW, MORE))
    rate = (MORE - FEW) / (more["wall_seconds"] - few["wall_seconds"])
    return {"images_per_second": rate, "R@50": more["predcls"]["R@50"]}


def baseline(bench: Bench) -> Iterator[Row]:
    if not bench.options.baseline:
        raise Unavailable("it needs --baseline")
    binaries = {"ours": bench.options.relcache, "baseline": bench.options.baseline.resolve()}
    ours, theirs = bench.in_turn({f"train-{n}": partial(train, bench, b, f"run-{n}") for n, b in binaries.items()})
    work, memory = "training, 8 images a step", "peak_memory_bytes"
    yield compare(work, ours, "the baseline", theirs, "images_per_second", speed, 1.5, memory)
    if not (ours.runs and theirs.runs):
        return
    same = agreement(abs(ours["loss"] / theirs["loss"] - 1) < 1e-4)
    yield Row("check: the epoch's mean loss", f"{ours['loss']:.5f}", f"{theirs['loss']:.5f}", verdict=same)

    ours, theirs = bench.in_turn({f"eval-{name}": partial(evaluate, bench, path) for name, path in binaries.items()})
    yield compare(f"predcls on images of {CROWD} objects", ours, "the baseline", theirs, "images_per_second", speed, 3)
    if ours.runs and theirs.runs:
        same = agreement(abs(ours["R@50"] - theirs["R@50"]) < 1e-3)
        yield Row("check: R@50 of the same weights", f"{ours['R@50']:.5f}", f"{theirs['R@50']:.5f}", verdict=same)


def counts(bench: Bench) -> Iterator[Row]:
    """None of these depends on the machine."""
    folder, trained = data.cache(bench, bench.options.images), bench.fresh("run-counted")
    settings = ["--set", "epochs=1", "--set", "validation.share=0"]
    found = bench.relcache("measure", "train", "--cache", folder, "--run", trained, *settings, *bench.device).figures()
    epoch, steps = found["stages"][0], found["steps"]
    stored = bench.relcache("measure", "loader", "--cache", folder).figures()["stored_bytes"]
    scored = bench.relcache("measure", "eval", "--run", trained, *scoring(bench, FEW)).figures()["stages"][0]
    for work, value, most in (
        ("uploads a training step", epoch["uploads"] / steps, 3),
        ("bytes uploaded, for each that is stored", epoch["uploaded_bytes"] / stored, 1.15),
        ("read-backs a step", epoch["read_backs"] / steps, 0),
        ("tensor operations a step", epoch["operations"] / steps, 151),
        # Four lists of 100 triplets: the head's and the prior's, with and without the graph constraint.
        (f"bytes read back for an image of {CROWD} objects", scored["read_back_bytes"] / FEW, 6400),
    ):
        yield Row(work, number(value), target=f"at most {most:,}", verdict=verdict(value <= most))
