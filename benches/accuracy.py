"""Trains each head on a cache, scores it on the test split, and prints the means over seeds as a Markdown table."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# The arguments of `relcache train`, and how many seeds to average.
HEADS = {
    "default": ("", 3),
    "balanced": ("--config balanced", 3),
    "default, features shuffled": ("--set diagnostics.shuffle_features=true", 1),
    "frequency": ("--config frequency", 1),
    "reldn": ("--config reldn", 1),
    "reldn, no contrastive losses": ("--config reldn --set loss.contrastive=[0,0,0]", 1),
    "reldn_no_spt": ("--config reldn_no_spt", 1),
}


def relcache(binary: Path, *arguments: object) -> Any:
    """Runs on one thread, so that times do not depend on how many runs share the machine."""
    threads = {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
    command = [str(word) for word in (binary.resolve(), *arguments, "--json")]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads, check=False)
    if done.returncode:
        raise SystemExit(f"{shlex.join(command)}\n{done.stderr}")
    return json.loads(done.stdout)


def measure(options: argparse.Namespace, run: Path, arguments: str, seed: int) -> dict[str, float]:
    start = time.perf_counter()
    common = ["--run", run, "--memory", "1GiB"]
    trained = relcache(options.relcache, "train", "--cache", options.cache, "--seed", seed, *common, *arguments.split())
    seconds = time.perf_counter() - start
    scored = relcache(options.relcache, "eval", *common, *shlex.split(options.eval))
    shown = ("R@50", "mR@50", "relationship R@50")
    figures = {f"{task} {name}": 100 * of[name] for task, of in scored.items() for name in shown if name in of}
    costs = {"parameters": trained["parameters"], "peak MiB": trained["peak_memory_bytes"] / 2**20, "seconds": seconds}
    return figures | costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--relcache", type=Path, default=Path("target/release/relcache"))
    parser.add_argument("--only", nargs="+", choices=HEADS, default=list(HEADS), metavar="HEAD")
    parser.add_argument("--eval", default="", help="more arguments for `relcache eval`, as in --eval='--protocol vrd'")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = {
            name: [pool.submit(measure, options, Path(folder, f"{name} {seed}"), flags, seed) for seed in range(seeds)]
            for name, (flags, seeds) in HEADS.items()
            if name in options.only
        }
        for index, (name, futures) in enumerate(jobs.items()):
            runs = [future.result() for future in futures]
            if index == 0:
                print(f"| head | seeds | {' | '.join(runs[0])} |\n|{'---|' * (len(runs[0]) + 2)}")
            cells = []
            for key in runs[0]:
                values = [run[key] for run in runs]
                spread = f" ± {statistics.stdev(values):.1f}" if "@" in key and len(values) > 1 else ""
                cells.append(f"{statistics.mean(values):,.{0 if key == 'parameters' else 1}f}{spread}")
            print(f"| {name} | {len(runs)} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
