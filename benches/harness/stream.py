"""`predict --stdin`: the time from writing a line to reading its answer, and the memory over many lines."""

import json
import random
import statistics
import subprocess
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from . import data, extraction
from .bench import Bench
from .process import Failed, Figures, sizes_in
from .table import Row, seconds, size, verdict

BOXES = 20
LINES = 10_000
WARM = 100


def converse(bench: Bench, run: Path, lines: Iterable[str], threads: int | None, warm: int) -> Figures:
    """The first `warm` lines are not timed, and the memory is read after them and after the last."""
    command = [bench.options.relcache, "predict", "--run", run, "--stdin", *bench.device]
    times, resident, pipe = [], [], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=bench.environment(threads), text=True
    ) as process:
        assert process.stdin and process.stdout
        for line in lines:
            start = time.perf_counter()
            print(line, file=process.stdin, flush=True)
            answer = process.stdout.readline()
            times.append(time.perf_counter() - start)
            if not answer or "relations" not in json.loads(answer):
                raise Failed(f"`predict --stdin` answered {answer!r}")
            resident.append(sizes_in(Path(f"/proc/{process.pid}/status").read_text())["VmRSS"])
    return {"seconds": statistics.median(times[warm:]), "first_bytes": resident[warm], "last_bytes": resident[-1]}


def frames(classes: list[str]) -> Iterator[str]:
    draw = random.Random(0)
    for number in range(LINES):
        corners = [(draw.uniform(0, 500), draw.uniform(0, 350)) for _ in range(BOXES)]
        boxes = [[x, y, x + draw.uniform(10, 140), y + draw.uniform(10, 130)] for x, y in corners]
        objects = [{"id": i, "label": draw.choice(classes), "box": box} for i, box in enumerate(boxes)]
        yield json.dumps({"frame": number, "width": 640, "height": 480, "objects": objects})


def trained(bench: Bench, name: str, dataset: Path, detector: str) -> Path:
    cache, run = bench.fresh(f"{name}-cache"), bench.fresh(f"{name}-run")
    bench.relcache("extract", dataset, "--cache", cache, "--detector", detector, *bench.device)
    bench.relcache("train", "--cache", cache, "--run", run, "--epochs", 1, *bench.device)
    return run


def stream(bench: Bench) -> Iterator[Row]:
    header, scenes = data.read_lines(data.scenes(bench))
    data.write_lines(some := bench.fresh("stream.jsonl"), [header, *(s | {"split": "train"} for s in scenes[:2000])])
    run = trained(bench, "stream-boxes", some, "none")
    alone = bench.once("stream-boxes", lambda: converse(bench, run, frames(header["classes"]), 1, WARM))
    if alone.runs:
        took, first, last = alone["seconds"], alone["first_bytes"], alone["last_bytes"]
        yield Row(f"a line of {BOXES} boxes, on one core", seconds(took), target="5 ms", verdict=verdict(took < 5e-3))
        yield Row(f"resident after {WARM} and {LINES:,} lines", f"{size(first)}, {size(last)}")

    folder = data.photos(bench)
    header, scenes = data.read_lines(folder / "more.jsonl")
    data.write_lines(folder / "trained.jsonl", [header, *(scene | {"split": "train"} for scene in scenes)])
    run = trained(bench, "stream-photos", folder / "trained.jsonl", data.detector(bench, "owlvit"))
    paths = [str(folder / scene["image"]) for scene in scenes]
    ours, batch = bench.in_turn(
        {
            "stream-photos": partial(converse, bench, run, paths, None, bench.options.warm_photos),
            "stream-extract": partial(extraction.relcache, bench, "owlvit", "stream-extract"),
        }
    )
    if ours.runs and batch.runs:
        ratio = ours["seconds"] / batch["seconds_per_image"]
        against = f"extraction: {seconds(batch['seconds_per_image'])}"
        yield Row("a line with a photo", seconds(ours["seconds"]), against, f"{ratio:.2f}", "1.1", verdict(ratio < 1.1))
