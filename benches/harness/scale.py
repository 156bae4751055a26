"""How time and memory change from a small cache to one of Visual Genome's size."""

from collections.abc import Iterator
from functools import partial

from . import data
from .bench import Bench, Samples
from .table import Row, Unit, seconds, shown, size, speed, verdict
from .training import load, train


def scale(bench: Bench) -> Iterator[Row]:
    few, many = bench.options.images, bench.options.large_images

    def growth(work: str, small: Samples, large: Samples, key: str, unit: Unit) -> Row:
        row = Row(f"{work}, {many:,} images", shown(large, key, unit), f"{few:,} images: {shown(small, key, unit)}")
        if small.runs and large.runs:
            ratio = large[key] / small[key]
            row.ratio = f"{ratio:.2f}×"
            if unit is speed:
                row.target, row.verdict = "time within 15%", verdict(abs(1 / ratio - 1) <= 0.15)
        return row

    small, large = bench.in_turn({f"scale-train-{n}": partial(train, bench, n) for n in (few, many)})
    yield growth("training", small, large, "images_per_second", speed)
    yield growth("training's peak tensor memory", small, large, "peak_memory_bytes", size)
    yield growth("training's peak anonymous host memory", small, large, "anonymous_bytes", size)

    small, large = bench.in_turn({f"scale-loader-{n}": partial(load, bench, n) for n in (few, many)})
    yield growth("shuffled batches alone", small, large, "images_per_second", speed)
    (inspect,) = bench.in_turn({"inspect": lambda: bench.relcache("inspect", data.cache(bench, many)).usage})
    for work, samples, key in (("opening", large, "open_seconds"), ("`relcache inspect` on", inspect, "wall_seconds")):
        met = verdict(samples[key] < 1) if samples.runs else ""
        yield Row(f"{work} a cache of {many:,} images", shown(samples, key, seconds), target="under 1 s", verdict=met)
