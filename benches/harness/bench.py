"""What every measurement shares: the options, the working folder, and taking turns."""

import argparse
import os
import shutil
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .process import Failed, Figures, Finished, Unavailable, run

PEERS = Path(__file__).resolve().parent.parent / "peers"


@dataclass
class Samples:
    """One contender's figures from each repeat, or why there are none."""

    runs: list[Figures] = field(default_factory=list)
    absent: str = ""

    def median(self, key: str) -> float | None:
        values = [figures[key] for figures in self.runs if figures.get(key) is not None]
        return statistics.median(values) if values else None

    def __getitem__(self, key: str) -> float:
        return float(statistics.median(figures[key] for figures in self.runs))


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.on_gpu: bool = options.device != "cpu"
        self.device = ["--device", options.device]
        self.samples: dict[str, Samples] = {}
        self.failures = 0

    def environment(self, threads: int | None = None) -> dict[str, str]:
        names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
        # NumPy's arrays are too small here to gain from threads, which would only compete with torch's.
        return {**os.environ, **dict.fromkeys(names, str(threads or self.options.threads)), "OPENBLAS_NUM_THREADS": "1"}

    def relcache(self, *arguments: object, wrapper: Sequence[object] = ()) -> Finished:
        return run([*wrapper, self.options.relcache, *arguments], self.environment())

    def peer(self, script: str, *arguments: object) -> Figures:
        return run([sys.executable, PEERS / f"{script}.py", *arguments], self.environment()).figures()

    def fresh(self, name: str) -> Path:
        """A path in the working folder, with nothing there."""
        path: Path = self.options.work / name
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        return path

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        """A file or folder that is made once, and that later runs reuse."""
        path: Path = self.options.work / name
        if not path.exists():
            print(f"making {name}", file=sys.stderr)
            make(partial := self.fresh(f"partial-{name}"))
            partial.rename(path)
        return path

    def in_turn(self, contenders: dict[str, Callable[[], Figures]], repeats: int | None = None) -> list[Samples]:
        """Alternates between the contenders, so that a drift in the machine's speed falls on all alike."""
        self.samples |= {name: Samples() for name in contenders}
        for _ in range(repeats or self.options.repeats):
            for name, contender in contenders.items():
                if (samples := self.samples[name]).absent:
                    continue
                print(f"running {name}", file=sys.stderr)
                try:
                    samples.runs.append(contender())
                except (Unavailable, Failed) as error:
                    samples.absent = self.explain(error)
                    samples.runs.clear()
        return [self.samples[name] for name in contenders]

    def once(self, name: str, contender: Callable[[], Figures]) -> Samples:
        return self.in_turn({name: contender}, repeats=1)[0]

    def explain(self, error: Unavailable | Failed) -> str:
        """What the table says in place of a figure."""
        if isinstance(error, Unavailable):
            return f"not run: {error}"
        print(f"error: {error}", file=sys.stderr)
        self.failures += 1
        return "failed"
