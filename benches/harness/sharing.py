"""The memory of several trainers on one cache, beside that of one."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from . import data
from .bench import Bench
from .process import Failed, Figures, sizes_in
from .table import Row, shown, size
from .training import train_command


def proportional_set(process: int, shards: Path) -> tuple[int, int]:
    """The part that maps the shards, and the whole. A page that n processes map counts 1/n for each."""
    mappings = re.split(r"^(?=[0-9a-f]+-[0-9a-f]+ )", Path(f"/proc/{process}/smaps").read_text(), flags=re.M)[1:]
    sizes = [(str(shards) in mapping, sizes_in(mapping)["Pss"]) for mapping in mappings]
    return sum(part for is_shard, part in sizes if is_shard), sum(part for _, part in sizes)


def trainers(bench: Bench, count: int) -> Figures:
    """Looks at trainers of one thread each, once all have been through the whole cache."""
    folder = data.warm_cache(bench, bench.options.images)
    with ExitStack() as stack:
        started = {}
        for number in range(count):
            run = bench.fresh(f"run-shared-{number}")
            command = [str(word) for word in (bench.options.relcache, *train_command(folder, run, 1000), *bench.device)]
            log = stack.enter_context(run.with_suffix(".log").open("w"))
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log, env=bench.environment(1)))
            stack.callback(process.kill)
            started[run] = process
        for run, process in started.items():
            while not ((epochs := run / "metrics.jsonl").exists() and epochs.stat().st_size):
                if process.poll() is not None:
                    raise Failed(f"a trainer ended early:\n{run.with_suffix('.log').read_text()}")
                time.sleep(0.1)
        sizes = [proportional_set(process.pid, folder / "shards") for process in started.values()]
    return {"shard_bytes": sum(part for part, _ in sizes), "total_bytes": sum(whole for _, whole in sizes)}


def sharing(bench: Bench) -> Iterator[Row]:
    one, four = (bench.once(f"trainers-{count}", partial(trainers, bench, count)) for count in (1, 4))
    for part, key in (("the shards", "shard_bytes"), ("everything", "total_bytes")):
        work = f"four trainers' proportional set sizes, summed: {part} (one run)"
        ratio = f"{four[key] / one[key]:.2f}×" if one.runs and four.runs else ""
        yield Row(work, shown(four, key, size), f"one trainer: {shown(one, key, size)}", ratio)
