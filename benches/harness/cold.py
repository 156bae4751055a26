"""The loader on a cold cache, four times the size of the memory that it may use."""

import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import data
from .bench import Bench
from .process import Figures, Unavailable
from .table import Row, flow, size, speed, verdict

BLOCK = 8 << 20


@contextmanager
def memory_limit(parent: Path, limit: int) -> Iterator[list[object]]:
    """Makes a cgroup under `parent`, and gives the words that start a command inside it."""
    group = parent / f"relcache-bench-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        raise Unavailable(f"no cgroup can be made in {parent}: {error.strerror}") from error
    try:
        knobs = [path for name in ("memory.max", "memory.limit_in_bytes") if (path := group / name).exists()]
        if not knobs:
            raise Unavailable(f"{parent} does not give its children a memory controller")
        knobs[0].write_text(str(limit))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        group.rmdir()


def forget(shards: list[Path]) -> None:
    """Drops the files from the page cache, which only lets go of pages that are on disk."""
    for shard in shards:
        with shard.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sequential(shards: list[Path]) -> Figures:
    """Reads the files in order, past the page cache. That needs an aligned buffer, which a map is."""
    forget(shards)
    buffer, total, start = mmap.mmap(-1, BLOCK), 0, time.perf_counter()
    for shard in shards:
        try:
            descriptor = os.open(shard, os.O_RDONLY | os.O_DIRECT)
        except OSError as error:
            raise Unavailable(f"{shard.parent} cannot be read with O_DIRECT: {error.strerror}") from error
        with open(descriptor, "rb", buffering=0) as file:
            while (count := file.readinto(buffer)) == BLOCK:
                total += count
            total += count or 0
    return {"bytes_per_second": total / (time.perf_counter() - start)}


def cold(bench: Bench) -> Iterator[Row]:
    if not bench.options.cgroup:
        raise Unavailable("limiting memory needs --cgroup")
    folder = data.cache(bench, bench.options.large_images)
    shards = data.shards(folder)
    limit = sum(shard.stat().st_size for shard in shards) // 4

    def limited() -> Figures:
        forget(shards)
        with memory_limit(bench.options.cgroup, limit) as wrapper:
            return bench.relcache("measure", "loader", "--cache", folder, wrapper=wrapper).figures()

    ours = bench.once("cold-loader", limited)
    row = Row(f"shuffled batches alone, from a cold cache with {size(limit)} of memory (one run)", ours.absent)
    if ours.runs:
        disk = bench.once("sequential-read", lambda: sequential(shards))
        rate, share = (ours["disk_bytes_read"] / whole for whole in (ours["seconds"], ours["cache_bytes"]))
        row.relcache = (
            f"{flow(rate)} from disk, reading {share:.0%} of the cache; {speed(ours['images'] / ours['seconds'])}"
        )
        row.against, row.target = disk.absent, "0.5×"
        if disk.runs:
            ratio = rate / disk["bytes_per_second"]
            row.against = f"a sequential read: {flow(disk['bytes_per_second'])}"
            row.ratio, row.verdict = f"{ratio:.2f}×", verdict(ratio >= 0.5)
    yield row
