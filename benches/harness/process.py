"""Running one contender, and watching its time and memory from outside."""

import json
import re
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Figures = dict[str, Any]


class Unavailable(Exception):
    """This machine cannot make a measurement."""


class Failed(Exception):
    """A contender ended with an error."""


def sizes_in(text: str) -> dict[str, int]:
    """The `Name: 12 kB` lines of a file in /proc, in bytes."""
    return {name: 1024 * int(size) for name, size in re.findall(r"^(\w+):\s+(\d+) kB", text, re.M)}


@dataclass
class Finished:
    output: str = ""
    usage: Figures = field(default_factory=lambda: {"wall_seconds": 0, "resident_bytes": 0, "anonymous_bytes": 0})

    def figures(self) -> Figures:
        """The JSON that it printed, with its wall time and its peaks of host memory."""
        printed: Figures = json.loads(self.output)
        return printed | self.usage


def watch(process: int, usage: Figures, done: threading.Event) -> None:
    """The kernel keeps no peak of anonymous memory, and a child's getrusage peak starts from its parent's."""
    while not done.wait(0.02):
        try:
            sizes = sizes_in(Path(f"/proc/{process}/status").read_text())
        except OSError:
            return
        for key, name in (("resident_bytes", "VmHWM"), ("anonymous_bytes", "RssAnon")):
            usage[key] = max(usage[key], sizes.get(name, 0))


def run(command: Sequence[object], environment: dict[str, str]) -> Finished:
    words, finished, done = [str(word) for word in command], Finished(), threading.Event()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(words, stdout=output, stderr=errors, env=environment) as process:
            threading.Thread(target=watch, args=(process.pid, finished.usage, done), daemon=True).start()
        finished.usage["wall_seconds"] = time.perf_counter() - start
        done.set()
        output.seek(0)
        errors.seek(0)
        finished.output, said = output.read(), errors.read()
    if process.returncode == 0:
        return finished
    if missing := re.search(r"^ModuleNotFoundError: No module named '(\w+)", said, re.M):
        raise Unavailable(f"Python has no {missing[1]}")
    if unsupported := re.search(r"^this ONNX Runtime has no \w+", said, re.M):
        raise Unavailable(unsupported[0])
    raise Failed(f"{shlex.join(words)} ended with status {process.returncode}:\n{said[-2000:]}")
