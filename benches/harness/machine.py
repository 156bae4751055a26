"""What the machine is, how fast it multiplies matrices, and how much of that relcache reaches."""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

from . import data
from .bench import Bench
from .process import run, sizes_in
from .table import Row, number
from .training import peer_options

PACKAGES = ("torch", "transformers", "onnxruntime", "h5py", "sgbench")


def describe(bench: Bench) -> str:
    processor = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    memory = sizes_in(Path("/proc/meminfo").read_text())["MemTotal"] / 2**30
    parts = [
        processor[1] if processor else os.uname().machine,
        f"threads: {bench.options.threads}",
        f"{memory:.0f} GiB",
    ]
    if bench.on_gpu:
        gpu = run([sys.executable, "-c", "import torch; print(torch.cuda.get_device_name())"], bench.environment())
        parts.insert(0, gpu.output.strip())
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in PACKAGES if name in installed]
    return f"{', '.join(parts)}. {', '.join([bench.relcache('--version').output.strip(), *versions])}."


def flops(value: float) -> str:
    return f"{number(value / 1e9)} GFLOP/s"


def matrix(bench: Bench) -> Iterator[Row]:
    """Shares are given for whichever of the owlvit, detr and training rows have run."""
    printed = bench.peer("matrix_rate", *bench.device)
    rates: dict[str, dict[str, float]] = {
        precision: printed[precision] for precision in ("f32", "f16") if precision in printed
    }
    for precision, libraries in rates.items():
        found = ", ".join(f"{library}: {flops(rate)}" for library, rate in libraries.items())
        yield Row(f"a large {precision} matrix product, at best", against=found)

    @cache
    def count(network: str) -> float:
        if network == "head":
            figures = bench.peer("count_head", *peer_options(bench))
        else:
            photos = data.photos(bench) / "timed.jsonl"
            figures = bench.peer("count_detector", photos, "--detector", data.detector(bench, network), *bench.device)
        return float(figures["flops_per_image"])

    detectors = "f16" if bench.on_gpu else "f32"
    works = [("OWL-ViT", "owlvit", "owlvit", detectors), ("DETR", "detr", "detr", detectors)]
    works += [(f"the head, {n} images a step", f"train-{bench.options.images}-{n}", "head", "f32") for n in (8, 256)]
    for title, name, network, precision in works:
        if name in bench.samples and bench.samples[name].runs:
            reached, best = count(network) * bench.samples[name]["images_per_second"], max(rates[precision].values())
            work = f"matrix rate: {title}, at the peer's {number(count(network) / 1e9)} GFLOP an image"
            yield Row(work, flops(reached), f"the machine in {precision}: {flops(best)}", f"{reached / best:.0%}")
