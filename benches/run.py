"""Measures relcache and its peers in turn, on the same data and threads, and prints a Markdown table of medians.

A missed target is a result. The exit status is 1 only if a contender fails or a peer computes something else.
"""

import argparse
import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

from harness import baseline, cold, extraction, heads, machine, scale, scoring, sharing, stream, training
from harness.bench import Bench
from harness.process import Failed, Figures, Unavailable
from harness.table import DIFFERS, Row, markdown

TARGET = Path(__file__).resolve().parent.parent / "target"
ROWS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "owlvit": extraction.owlvit,
    "detr": extraction.detr,
    "owlv2": extraction.owlv2,
    "dinov2": extraction.dinov2,
    "stream": stream.stream,
    "training": training.training,
    "heads": heads.heads,
    "baseline": baseline.baseline,
    "counts": baseline.counts,
    "loader": training.loader,
    "scale": scale.scale,
    "cold": cold.cold,
    "sharing": sharing.sharing,
    "score": scoring.score,
    "matrix": machine.matrix,
}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--relcache", type=Path, default=TARGET / "release/relcache", metavar="PATH", help="target/release/relcache")
    add("--baseline", type=Path, metavar="PATH", help="another build of relcache, for the baseline row")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--threads", type=count, default=len(os.sched_getaffinity(0)), help="for every contender; all cores by default")
    add("--only", nargs="+", choices=ROWS, default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    add("--repeats", type=count, default=3, help="runs behind a median; 3 by default")
    add("--work", type=Path, default=TARGET / "bench", metavar="DIR", help="keeps 12 GB of data for the next run")
    add("--json", type=Path, metavar="FILE", help="for every run's figures; results.json in --work by default")
    add("--photos", type=Path, metavar="DATASET", help="photos with annotations; else they are generated")
    add("--scenes", type=Path, metavar="DATASET", help="boxes and triplets; else scenes of VG150's shape are generated")
    add("--random-weights", action="store_true", help="make the detectors' checkpoints, so as to download nothing")
    add("--faster", metavar="FLAGS", help="OWL-ViT's faster setting, as in --faster=--quantize, the CPU's default")
    add("--cgroup", type=Path, metavar="DIR", help="a memory cgroup under which the cold row may make its own")
    add = parser.add_argument_group("sizes").add_argument
    add("--warm-photos", type=count, metavar="N", help="in relcache's shorter extraction; one a thread, or 64 on CUDA")
    add("--timed-photos", type=count, metavar="N", help="timed in an extraction; three a thread, or 512 on CUDA")
    add("--detector-steps", type=count, metavar="N", help="timed with the detector at every step; 1, or 8 on CUDA")
    add("--images", type=count, default=10_800, metavar="N", help="in the cache that is trained on; %(default)s")
    add("--large-images", type=count, default=108_000, metavar="N", help="in the scale and cold rows; %(default)s")
    add("--scored-images", type=count, default=26_446, metavar="N", help="in the score row; %(default)s")
    options = parser.parse_args()
    if not options.relcache.is_file():
        parser.error(f"{options.relcache} is missing: run `cargo build --release`, or give --relcache")
    if options.large_images <= options.images:
        parser.error("--large-images must be more than --images")
    on_gpu = options.device == "cuda"
    options.warm_photos = options.warm_photos or (64 if on_gpu else options.threads)
    options.timed_photos = options.timed_photos or (512 if on_gpu else 3 * options.threads)
    options.detector_steps = options.detector_steps or (8 if on_gpu else 1)
    if options.faster is None and not on_gpu:
        options.faster = "--quantize"
    options.relcache, options.work = options.relcache.resolve(), options.work.resolve()
    return options


def main() -> int:
    options = parse_options()
    options.work.mkdir(parents=True, exist_ok=True)
    bench, command = Bench(options), shlex.join(["python", *sys.argv])
    hardware, saved = machine.describe(bench), options.json or options.work / "results.json"
    rows: list[Row] = []
    durations = {}
    for name in (name for name in ROWS if name in options.only):
        start, first = time.perf_counter(), len(rows)
        try:
            for row in ROWS[name](bench):
                rows.append(row)
        except (Unavailable, Failed) as error:
            rows.append(Row(name, bench.explain(error)))
        durations[name] = time.perf_counter() - start
        print(f"{name} took {durations[name]:.0f} s\n{markdown(rows[first:])}\n", file=sys.stderr)
        results: Figures = {"command": command, "hardware": hardware, "options": vars(options), "seconds": durations}
        results |= {"rows": [asdict(row) for row in rows], "runs": {k: v.runs for k, v in bench.samples.items()}}
        saved.write_text(json.dumps(results, indent=1, default=str) + "\n")
    print(f"`{command}`\n\n{hardware} Runs behind each median: {options.repeats}.\n\n{markdown(rows)}")
    print(f"saved {saved}", file=sys.stderr)
    return int(bench.failures > 0 or any(row.verdict == DIFFERS for row in rows))


if __name__ == "__main__":
    sys.exit(main())
