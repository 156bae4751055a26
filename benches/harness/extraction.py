"""From photo files to stored features: relcache against transformers and ONNX Runtime."""

import shlex
from collections.abc import Callable, Iterator
from functools import partial

from . import data
from .bench import Bench, Samples
from .process import Failed, Figures
from .table import Row, agreement, compare, seconds


def relcache(bench: Bench, architecture: str, name: str, *settings: str) -> Figures:
    """The peers' clocks leave out loading and a warm-up, so this is the slope between a short run and a longer one."""
    options = ["--detector", data.detector(bench, architecture), *bench.device, *settings, "--json"]

    def extract(part: str) -> Figures:
        dataset = data.photos(bench) / f"{part}.jsonl"
        return bench.relcache("extract", dataset, "--cache", bench.fresh(name), *options).figures()

    # The very first run also pays for finding the checkpoint and reading it from disk.
    if not bench.samples[name].runs:
        extract("few")
    few, more = extract("few"), extract("more")
    slope = (more["seconds"] - few["seconds"]) / (more["extracted"] - few["extracted"])
    if slope <= 0:
        raise Failed(f"{name}: the longer run took no longer; raise --timed-photos")
    return more | {"seconds_per_image": slope, "images_per_second": 1 / slope}


def peer(bench: Bench, architecture: str, library: str) -> Figures:
    options = ["--detector", data.detector(bench, architecture), "--out", bench.fresh(f"{architecture}-{library}")]
    figures = bench.peer(f"extract_{library}", data.photos(bench) / "timed.jsonl", *options, *bench.device)
    return figures | {"peak_memory_bytes": figures["peak_device_bytes"]}


def same_features(bench: Bench, title: str, architecture: str, name: str, exact: bool = True) -> Iterator[Row]:
    theirs = f"{architecture}-transformers"
    if not (bench.samples[name].runs and bench.samples[theirs].runs):
        return
    found = bench.peer("check_features", bench.options.work / name, bench.options.work / theirs)
    said = f"mean cosine {found['mean_cosine']:.5f}, least {found['least_cosine']:.4f}"
    if found["same_detections"] is not None:
        said += f"; {found['same_detections']:.0%} of the detections"
    row = Row(f"check: {title} features", said, "transformers")
    if exact:
        # The two sides decode and resize photos with different rounding, so their pixels are not quite the same.
        row.target, row.verdict = "mean 0.999", agreement(found["mean_cosine"] >= 0.999)
    yield row


def row(bench: Bench, title: str, ours: Samples, library: str, theirs: Samples, target: float | None) -> Row:
    memory = "peak_memory_bytes" if bench.on_gpu else "resident_bytes"
    return compare(f"{title} extraction, a photo", ours, library, theirs, "seconds_per_image", seconds, target, memory)


def owlvit(bench: Bench) -> Iterator[Row]:
    contenders: dict[str, Callable[[], Figures]] = {
        "owlvit": partial(relcache, bench, "owlvit", "owlvit"),
        "owlvit-transformers": partial(peer, bench, "owlvit", "transformers"),
        "owlvit-onnx": partial(peer, bench, "owlvit", "onnx"),
    }
    if setting := bench.options.faster:
        contenders["owlvit-faster"] = partial(relcache, bench, "owlvit", "owlvit-faster", *shlex.split(setting))
    ours, theirs, onnx, *faster = bench.in_turn(contenders)
    yield row(bench, "OWL-ViT", ours, "transformers", theirs, 2 if bench.on_gpu else 1.15)
    yield row(bench, "OWL-ViT", ours, "ONNX Runtime", onnx, None)
    yield from same_features(bench, "OWL-ViT", "owlvit", "owlvit")
    if faster:
        yield row(bench, f"OWL-ViT `{setting}`", faster[0], "transformers", theirs, 2)
        yield from same_features(bench, f"OWL-ViT `{setting}`", "owlvit", "owlvit-faster", exact=False)


def against_transformers(title: str, architecture: str, target: float | None, bench: Bench) -> Iterator[Row]:
    ours, theirs = bench.in_turn(
        {
            architecture: partial(relcache, bench, architecture, architecture),
            f"{architecture}-transformers": partial(peer, bench, architecture, "transformers"),
        }
    )
    yield row(bench, title, ours, "transformers", theirs, target)
    yield from same_features(bench, title, architecture, architecture)


detr = partial(against_transformers, "DETR", "detr", 2)
owlv2 = partial(against_transformers, "OWLv2", "owlv2", None)
dinov2 = partial(against_transformers, "DINOv2", "dinov2", 1.15)
