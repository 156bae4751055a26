"""Extracting, training and evaluating, which need the engine."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from . import _engine
from ._arguments import StrPath, absolute, optional_whole, part_text, whole
from ._cache import Cache
from ._dataset import Dataset
from ._evaluator import Protocol, Task
from .errors import ArgumentError


def extract(
    dataset: Dataset | StrPath,
    cache: StrPath,
    *,
    detector: StrPath | None = None,
    size: int | None = None,
    detections: int | None = None,
    quantize: bool = False,
    storage: Literal["f16", "int8", "f32"] = "f16",
    part: tuple[int, int] | str | None = None,
    redetect: bool = False,
    shard_images: int = 256,
    device: str = "auto",
    memory: int | str | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Runs a detector over the photos that the cache lacks, and returns what `relcache extract --json` prints.

    The keyword arguments are that command's flags. `memory` is bytes, or a size such as "512MiB".
    """
    _engine.load()
    from ._engine import _native

    source = dataset._source if isinstance(dataset, Dataset) else {"path": absolute(dataset)}
    arguments = {
        "cache": absolute(cache),
        "detector": None if detector is None else str(detector),
        "size": optional_whole("size", size, 1, 2**32 - 1),
        "detections": optional_whole("detections", detections),
        "quantize": quantize,
        "storage": storage,
        "part": part_text(part),
        "redetect": redetect,
        "shard_images": whole("shard_images", shard_images, 1),
        "compute": _engine.compute(device, memory),
    }
    return dict(json.loads(_native.extract(source, arguments, _engine.listener(progress))))


def _cache_and_labels(cache: Cache | StrPath, labels: StrPath | None) -> tuple[Path, Path | None]:
    other = None if labels is None else absolute(labels)
    return (cache.path, other or cache._labels) if isinstance(cache, Cache) else (absolute(cache), other)


def _assignments(settings: Mapping[str, Any], table: str = "") -> list[str]:
    """As `--set` takes them."""
    lines = []
    for key, value in settings.items():
        if isinstance(value, Mapping):
            lines += _assignments(value, f"{table}{key}.")
            continue
        try:
            lines.append(f"{table}{key}={json.dumps(value.tolist() if hasattr(value, 'tolist') else value)}")
        except TypeError:
            raise ArgumentError(f"settings: {table}{key} is {value!r}, which no setting takes") from None
    return lines


def train(
    cache: Cache | StrPath,
    run: StrPath,
    *,
    epochs: int | None = None,
    seed: int | None = None,
    config: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    init: "Run | StrPath | None" = None,
    labels: StrPath | None = None,
    device: str = "auto",
    memory: int | str | None = None,
    progress: bool = True,
) -> "Run":
    """Trains one of relcache's heads into the folder `run`. After Ctrl-C, `resume=True` goes on from the same step.

    The keyword arguments are the flags of `relcache train`. `settings` is its `--set`, as in {"head.width": 128}.
    """
    _engine.load()
    from ._engine import _native

    path, labels = _cache_and_labels(cache, labels)
    held_out = {"validation.share": cache._hold_out} if isinstance(cache, Cache) and cache._hold_out else {}
    arguments = {
        "cache": path,
        "run": absolute(run),
        "config": config,
        "set": _assignments(held_out) + _assignments(settings or {}),
        "epochs": optional_whole("epochs", epochs),
        "seed": optional_whole("seed", seed, 0, 2**32 - 1),
        "resume": resume,
        "init": init.path if isinstance(init, Run) else init,
        "labels": labels,
        "compute": _engine.compute(device, memory),
    }
    report = json.loads(_native.train(arguments, _engine.listener(progress)))
    trained = Run(run)
    trained.report = report
    return trained


class Run:
    """A run folder, finished or not."""

    path: Path
    classes: list[str]
    predicates: list[str]
    settings: dict[str, Any]
    history: list[dict[str, Any]]
    """Each finished epoch's losses and validation figures."""
    report: dict[str, Any] | None
    """What `relcache train --json` prints, on a run that `train` has just returned."""

    def __init__(self, path: StrPath) -> None:
        _engine.load()
        from ._engine import _native

        self.path, self.report = absolute(path), None
        about = json.loads(_native.describe_run(self.path))
        self.classes, self.predicates = about["classes"], about["predicates"]
        self.settings, self.history = about["settings"], about["history"]

    def evaluate(
        self,
        split: str = "test",
        tasks: Task | Sequence[Task] = (),
        *,
        protocol: Protocol = "vg",
        k: int | None = None,
        logit_adjustment: float | None = None,
        cache: Cache | StrPath | None = None,
        labels: StrPath | None = None,
        device: str = "auto",
        memory: int | str | None = None,
        progress: bool = True,
    ) -> dict[str, dict[str, Any]]:
        """Each task's figures, as `relcache eval --json` prints them. By default, every task that the cache serves."""
        _engine.load()
        from ._engine import _native

        path, labels = (None, labels) if cache is None else _cache_and_labels(cache, labels)
        arguments = {
            "run": self.path,
            "cache": path,
            "labels": labels,
            "split": split,
            "tasks": [tasks] if isinstance(tasks, str) else list(tasks),
            "protocol": protocol,
            "k": optional_whole("k", k, 1),
            "logit_adjustment": logit_adjustment,
            "compute": _engine.compute(device, memory),
        }
        return dict(json.loads(_native.evaluate(arguments, _engine.listener(progress))))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, {len(self.history)} epochs)"
