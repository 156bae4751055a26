"""One shuffled epoch of relcache's batches, as NumPy arrays in Python."""

import argparse
import json
import time
from pathlib import Path

import relcache


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--detections", choices=["all", "matched"], default="matched", help="the trainer's by default")
    arguments = parser.parse_args()
    cache = relcache.Cache(arguments.cache)
    # The first epoch checks every shard, which the Rust loader's clock leaves out too.
    for epoch in range(2):
        started = time.perf_counter()
        images = sum(map(len, cache.batches("train", 8, epoch=epoch, detections=arguments.detections, pairs="sampled")))
        seconds = time.perf_counter() - started
    print(json.dumps({"images_per_second": images / seconds}))


if __name__ == "__main__":
    main()
