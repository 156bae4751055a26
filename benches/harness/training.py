"""The default recipe, and its loader alone, against the same head in PyTorch."""

import json
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from . import data
from .bench import Bench, Samples
from .process import Figures
from .table import Row, agreement, compare, flow, shown, size, speed, verdict

CHECKED_IMAGES = 48
# Images a second, by batch size.
GPU_TARGETS = {8: 3_000, 256: 10_000}


def train_command(folder: Path, run: Path, epochs: int) -> list[object]:
    return ["train", "--cache", folder, "--run", run, "--epochs", epochs, "--set", "validation.share=0"]


def train(bench: Bench, images: int, batch: int = 8) -> Figures:
    run = bench.fresh(f"run-{images}")
    command = train_command(data.warm_cache(bench, images), run, 1)
    figures = bench.relcache(*command, "--set", f"batch_size={batch}", *bench.device, "--json").figures()
    return figures | {"loss": json.loads((run / "metrics.jsonl").read_text())["loss"]}


@cache
def peer_options(bench: Bench) -> list[object]:
    """The peers take their settings, prior and scaling from a run of relcache."""
    images = bench.options.images
    if f"train-{images}-8" not in bench.samples:
        train(bench, images)
    return ["--run", bench.options.work / f"run-{images}", "--cache", data.cache(bench, images)]


def from_hdf5(bench: Bench, name: str, *options: object) -> Callable[[], Figures]:
    """The HDF5 peer, with the workers and threads that a trial finds fastest."""

    def peer(*setting: object) -> Figures:
        folder = data.cache(bench, bench.options.images)
        file = bench.kept(f"{folder.name}.h5", lambda path: bench.peer("write_hdf5", folder, path))
        return bench.peer("train_hdf5", file, *peer_options(bench), *options, *setting)

    @cache
    def best() -> list[object]:
        trial = peer()
        bench.samples[f"{name}-trials"] = Samples(trial["trials"])
        return ["--setting", trial["workers"], trial["threads"]]

    return lambda: peer(*best())


def with_setting(name: str, samples: Samples) -> str:
    return f"{name} (workers {samples['workers']:.0f}, threads {samples['threads']:.0f})" if samples.runs else name


def with_detector(bench: Bench, batch: int) -> Figures:
    options = ["--detector", data.detector(bench, "owlvit"), "--steps", bench.options.detector_steps, *bench.device]
    photos = data.photos(bench) / "more.jsonl"
    return bench.peer("train_detector", photos, *peer_options(bench), "--batch-size", batch, *options)


def same_head(bench: Bench) -> Figures:
    """Trains briefly, so that no layer is still zero, and has PyTorch predict with those weights."""
    folder, run = data.cache(bench, CHECKED_IMAGES), bench.fresh("run-checked")
    bench.relcache(*train_command(folder, run, 5), *bench.device)
    printed = {task: bench.fresh(f"{task}.jsonl") for task in ("predcls", "sgdet")}
    for task, path in printed.items():
        path.write_text(
            bench.relcache("predict", "--run", run, "--cache", folder, "--task", task, *bench.device).output
        )
    return bench.peer("check_head", run, folder, *printed.values())


def at_batch(bench: Bench, batch: int) -> Iterator[Row]:
    images, work, memory = bench.options.images, f"training, {batch} images a step", "peak_memory_bytes"
    ours, live, hdf5 = bench.in_turn(
        {
            f"train-{images}-{batch}": partial(train, bench, images, batch),
            f"detector-every-step-{batch}": partial(with_detector, bench, batch),
            f"hdf5-{batch}": from_hdf5(bench, f"hdf5-{batch}", "--batch-size", batch, *bench.device),
        }
    )
    every_step, from_file = "PyTorch, detector at every step", with_setting("PyTorch from HDF5", hdf5)
    yield compare(work, ours, every_step, live, "images_per_second", speed, 100, memory)
    yield compare(f"{work}: peak tensor memory", ours, every_step, live, memory, size, 5 if batch == 8 else None)
    yield compare(work, ours, from_file, hdf5, "images_per_second", speed, 1.5, memory)
    if not ours.runs:
        return
    if bench.on_gpu:
        target = GPU_TARGETS[batch]
        met = ours["images_per_second"] >= target
        yield Row(work, speed(ours["images_per_second"]), target=speed(target), verdict=verdict(met))
    waiting = ours["waiting_share"]
    yield Row(f"{work}: waiting for data", f"{waiting:.1%}", target="under 5%", verdict=verdict(waiting < 0.05))
    if hdf5.runs:
        same = agreement(abs(ours["loss"] / hdf5["loss"] - 1) < 0.03)
        losses = f"{ours['loss']:.2f}", f"PyTorch from HDF5: {hdf5['loss']:.2f}"
        yield Row(f"check: {work}: the epoch's mean loss", *losses, target="within 3%", verdict=same)


def training(bench: Bench) -> Iterator[Row]:
    for batch in GPU_TARGETS if bench.on_gpu else (8,):
        yield from at_batch(bench, batch)
    for task, found in same_head(bench).items():
        if task in ("predcls", "sgdet"):
            said = f"{found['triplets']:,} scores differ by {found['largest_difference']:.1e} at most, relatively"
            same = agreement(found["largest_difference"] < 1e-3)
            yield Row(f"check: {task} scores", said, "PyTorch, with the same weights", target="1e-03", verdict=same)


def load(bench: Bench, images: int, *options: str) -> Figures:
    figures = bench.relcache("measure", "loader", "--cache", data.cache(bench, images), *options).figures()
    return figures | {f"{key}_per_second": figures[key] / figures["seconds"] for key in ("images", "feature_bytes")}


def loader(bench: Bench) -> Iterator[Row]:
    in_python = partial(bench.peer, "python_loader", data.cache(bench, bench.options.images))
    ours, theirs, features, python, everything = bench.in_turn(
        {
            "loader": partial(load, bench, bench.options.images),
            "dataloader": from_hdf5(bench, "dataloader", "--loader-only"),
            "loader-features": partial(load, bench, bench.options.images, "--features-only"),
            "loader-python": in_python,
            "loader-python-all": partial(in_python, "--detections", "all"),
        }
    )
    name = with_setting("DataLoader from HDF5", theirs)
    yield compare("shuffled batches alone, warm", ours, name, theirs, "images_per_second", speed, 10, "resident_bytes")
    yield compare("the same in Python", python, "the Rust loader", ours, "images_per_second", speed, 0.8)
    yield compare("the same in Python", python, name, theirs, "images_per_second", speed, 10)
    yield compare("with every detection's features", everything, name, theirs, "images_per_second", speed, None)
    row = Row("shuffled features alone, warm", features.absent, target="0.5×")
    if features.runs:
        ratio = features["feature_bytes_per_second"] / features["memcpy_bytes_per_second"]
        row.relcache = shown(features, "feature_bytes_per_second", flow)
        row.against = f"memcpy on one thread: {shown(features, 'memcpy_bytes_per_second', flow)}"
        row.ratio, row.verdict = f"{ratio:.2f}×", verdict(ratio >= 0.5)
    yield row
