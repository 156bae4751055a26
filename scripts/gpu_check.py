"""Runs the memory budget's checks on a card, in one call and with no network. Exits with 1 if any fails.

It needs torch and transformers, to make a seeded random detector of the default one's size. With `--device cpu` it
checks the script itself, and says which checks need a card.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parent.parent
MIB = 2**20
FOOTPRINT = 1536 * MIB
Scene = dict[str, Any]
# An epoch's whole loss, and its part on pairs alone, which the object classifier's would hide.
Losses = tuple[float, float]


def require(holds: bool, figures: str) -> str:
    if not holds:
        raise RuntimeError(figures)
    return figures


def gaps(found: Losses, expected: Losses) -> list[float]:
    return [abs(a / b - 1) for a, b in zip(found, expected, strict=True)]


class Lab:
    """A scratch folder with the demo's scenes, and a cache of them that was made on the device."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.binary, self.device, self.folder = options.relcache.resolve(), options.device, folder
        subprocess.run([sys.executable, ROOT / "benches/peers/random_checkpoints.py", folder], check=True)
        self.finish(self.start(f"demo --out . --scenes {options.scenes} --detector owlvit"))
        self.header, *self.scenes = map(json.loads, (folder / "data/scenes.jsonl").read_text().splitlines())

    def start(self, arguments: str, device: str | None = None) -> subprocess.Popen[str]:
        command = [self.binary, *arguments.split(), "--device", device or self.device]
        return subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def finish(self, process: subprocess.Popen[str]) -> tuple[str, str]:
        printed, said = process.communicate()
        require(process.returncode == 0, f"{process.args!r} failed:\n{said}")
        return printed, said

    def json(self, arguments: str, device: str | None = None) -> Any:
        return json.loads(self.finish(self.start(f"{arguments} --json", device))[0])

    def peak(self, run: str, arguments: str = "", cache: str = "cache") -> float:
        trained = self.json(f"train --cache {cache} --run {run} --epochs 2 --memory 256MiB {arguments}")
        return float(trained["peak_memory_bytes"] / MIB)

    def losses(self, run: str) -> list[Losses]:
        epochs = map(json.loads, (self.folder / run / "metrics.jsonl").read_text().splitlines())
        return [(e["loss"], e["loss_parts"]["relatedness"] + e["loss_parts"]["predicates"]) for e in epochs]

    def extract(self, name: str, scenes: list[Scene], arguments: str = "", device: str | None = None) -> Any:
        (self.folder / "data" / f"{name}.jsonl").write_text("".join(json.dumps(scene) + "\n" for scene in scenes))
        return self.json(f"extract data/{name}.jsonl --cache {name} --detector owlvit {arguments}", device)


def until_said(process: subprocess.Popen[str], words: str) -> subprocess.Popen[str]:
    require(any(words in line for line in process.stderr or []), f"it never said {words!r}")
    return process


def extraction(lab: Lab) -> str:
    """Under 1 GiB, with the CPU's features."""
    peak = lab.extract("tight", lab.scenes[:64], "--memory 1GiB")["peak_memory_bytes"] / MIB
    lab.extract("host", lab.scenes[:2], device="cpu")
    ours, host = (load_file(next((lab.folder / name).glob("shards/*.safetensors"))) for name in ("tight", "host"))
    theirs = host["annotated_features"].float()
    cosine = torch.cosine_similarity(ours["annotated_features"][: len(theirs)].float(), theirs).min().item()
    return require(peak <= 1024 and cosine > 0.999, f"peak {peak:.0f} MiB; least cosine with the CPU {cosine:.5f}")


def batch_and_cache_size(lab: Lab) -> str:
    """The peak under 256 MiB at 8 and at 512 images a step, and on a cache ten times the size."""
    for images in (600, 6000):
        fill = [lab.binary, "measure", "fill", "data/scenes.jsonl", "--cache", str(images), "--images", str(images)]
        subprocess.run(fill, cwd=lab.folder, check=True)
    peaks = [
        lab.peak(f"batch-{batch}-of-{cache}", f"--set batch_size={batch}", cache)
        for batch, cache in ((8, "600"), (512, "600"), (512, "6000"))
    ]
    return require(max(peaks) <= min(256, 1.1 * min(peaks)), "peaks " + ", ".join(f"{peak:.1f} MiB" for peak in peaks))


def cut_and_precision(lab: Lab) -> str:
    """The second step's loss depends on the first one's gradient."""
    ways = {"whole": "", "cut": "--set run.piece_pairs=3", "mixed": "--set run.mixed_precision=true"}
    for run, arguments in ways.items():
        lab.peak(run, f"--config reldn --set batch_size=100000 {arguments}")
    first, second = lab.losses("whole")
    cut, mixed = (max(gaps(lab.losses(run)[1], second)) for run in ("cut", "mixed"))
    step = min(gaps(second, first))
    figures = f"a step moves the loss by {step:.1e}; it differs by {cut:.1e} when cut, {mixed:.1e} in bfloat16"
    return require(step > 1e-3 and cut < 1e-5 and 0 < mixed < 1e-2, figures)


def crowd_and_vocabulary(lab: Lab) -> str:
    """500 objects in train and in validation, with 1,700 classes and 300 predicates, under 256 MiB."""
    header = dict(lab.header)
    for key, count in (("classes", 1700), ("predicates", 300)):
        header[key] = [*header[key], *(f"n{i}" for i in range(len(header[key]), count))]
    boxes = [[i % 25 * 12, i // 25 * 12, i % 25 * 12 + 60, i // 25 * 12 + 60] for i in range(500)]
    crowd = {
        "objects": [{"label": header["classes"][3 * i], "box": box} for i, box in enumerate(boxes)],
        "relations": [{"subject": i, "predicate": header["predicates"][i], "object": 499 - i} for i in range(200)],
    }
    crowded = [lab.scenes[i] | crowd | {"split": split} for i, split in enumerate(("train", "val"))]
    lab.extract("crowded", [header, *crowded, *lab.scenes[2:6]])
    peak = lab.peak("crowd", cache="crowded")
    return require(peak <= 256, f"peak {peak:.1f} MiB")


def resuming(lab: Lab) -> str:
    """A card adds in no fixed order, so the weights are compared by their loss and not byte for byte."""
    train = "train --cache cache --epochs 40 --memory 256MiB --set run.checkpoint_seconds=0 --resume"
    whole = lab.json(f"{train} --run unbroken")["peak_memory_bytes"]
    for _ in range(20):
        process = until_said(lab.start(f"{train} --run killed"), "parameters")
        time.sleep(random.uniform(0, 0.2))
        process.kill()
        process.communicate()
    resumed = lab.json(f"{train} --run killed")["peak_memory_bytes"]
    gap = max(gaps(lab.losses("killed")[-1], lab.losses("unbroken")[-1]))
    figures = f"peaks {whole / MIB:.1f} and {resumed / MIB:.1f} MiB; the last loss differs by {gap:.1e}"
    return require(resumed <= whole and gap < 1e-2, figures)


def footprint(lab: Lab) -> str:
    """All that the training process takes of the card, its CUDA context too, as the fall in free memory."""
    free = least = torch.cuda.mem_get_info()[0]
    process = lab.start("train --cache 6000 --run footprint --epochs 3 --memory 256MiB --set batch_size=512")
    while process.poll() is None:
        least = min(least, torch.cuda.mem_get_info()[0])
        time.sleep(0.02)
    lab.finish(process)
    return require(0 < free - least < FOOTPRINT, f"{(free - least) / MIB:.0f} MiB")


def neighbour(lab: Lab) -> str:
    """Another process holds all but 1 GiB of the card: relcache names it and trains in what is left."""
    held = torch.empty(torch.cuda.mem_get_info()[0] - 1024 * MIB, dtype=torch.uint8, device="cuda")
    try:
        said = lab.finish(lab.start("train --cache 6000 --run squeezed --epochs 1 --set batch_size=512"))[1]
    finally:
        del held
        torch.cuda.empty_cache()
    return require(" free" in said and "memory budget" in said, "; ".join(said.splitlines()[:2]))


CHECKS: list[Callable[[Lab], str]] = [
    extraction,
    batch_and_cache_size,
    cut_and_precision,
    crowd_and_vocabulary,
    resuming,
]
CARD_CHECKS: list[Callable[[Lab], str]] = [footprint, neighbour]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--relcache", type=Path, default=ROOT / "target/release/relcache")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--scenes", type=int, default=140, help="photos to extract; at least 10")
    parser.add_argument("--benchmarks", action="store_true", help="also time extraction and training")
    options = parser.parse_args()
    subprocess.run([options.relcache, "doctor"], check=True)

    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(options, Path(folder))
        for check in CHECKS + CARD_CHECKS:
            if check in CARD_CHECKS and options.device == "cpu":
                print(f"not run {check.__name__}: it needs a card")
                continue
            try:
                print(f"ok      {check.__name__}: {check(lab)}", flush=True)
            except RuntimeError as error:
                print(f"FAILED  {check.__name__}: {error}", flush=True)
                failures += 1
        if options.benchmarks:
            ours = ["--relcache", options.relcache, "--device", options.device, "--work", Path(folder, "bench")]
            rows = ["--random-weights", "--repeats", "1", "--only", "owlvit", "detr", "training"]
            failures += subprocess.run([sys.executable, ROOT / "benches/run.py", *ours, *rows], check=False).returncode
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
