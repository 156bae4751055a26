"""The field's heads against their PyTorch versions."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import data
from .bench import Bench
from .process import Figures, Unavailable
from .table import Row, agreement, compare, speed
from .training import train_command

RECIPES = ("motifs", "causal_motifs", "transformer", "vctree", "penet", "react")
CHECKED_STEPS = 20
# The peers hold every batch in memory.
TIMED_IMAGES = 1_600
SGD = ("optimizer.kind=sgd", "optimizer.weight_decay=0.0001", "optimizer.clip=5")


def train(bench: Bench, recipe: str, cache: Path, *settings: str) -> Figures:
    command = train_command(cache, bench.fresh("run-head"), 1)
    options = [f"--set={setting}" for setting in settings]
    return bench.relcache(*command, "--config", recipe, *options, *bench.device, "--json").figures()


def repeat(bench: Bench, cache: Path, steps: int, *options: str) -> Figures:
    """Has PyTorch do what the last run did."""
    run, record = bench.options.work / "run-head", bench.fresh("record.safetensors")
    bench.relcache("measure", "record", "--run", run, "--steps", steps, "--out", record)
    return bench.peer("train_baseline", run, cache, record, *options)


def check(bench: Bench, name: str, recipe: str, *settings: str) -> Row:
    cache = data.cache(bench, 8 * CHECKED_STEPS, "--grid")
    train(bench, recipe, cache, "head.dropout=0", *settings)
    found = repeat(bench, cache, CHECKED_STEPS, "--check")
    gaps = {kind: found[kind] for kind in ("logits", "losses", "gradients", "weights")}
    said = ", ".join(f"{kind} {gap:.0e}" for kind, gap in gaps.items())
    # A ReLU whose input rounds to the other side of 0 changes a gradient, but not a value.
    same = found["steps"] == CHECKED_STEPS and gaps.pop("gradients") < 1e-2 and max(gaps.values()) < 1e-4
    return Row(f"check: {name}, {CHECKED_STEPS} steps", said, "PyTorch", target="1e-04", verdict=agreement(same))


def heads(bench: Bench) -> Iterator[Row]:
    if bench.on_gpu:
        raise Unavailable("these peers are for the CPU")
    yield from (check(bench, recipe, recipe) for recipe in RECIPES)
    yield check(bench, "motifs with clipped SGD", "motifs", *SGD)
    cache = data.warm_cache(bench, min(bench.options.images, TIMED_IMAGES), "--grid")
    for recipe in RECIPES:
        ours, theirs = bench.in_turn(
            {recipe: partial(train, bench, recipe, cache), f"{recipe}-pytorch": partial(repeat, bench, cache, 0)}
        )
        yield compare(f"training {recipe}", ours, "PyTorch from memory", theirs, "images_per_second", speed, 1)
