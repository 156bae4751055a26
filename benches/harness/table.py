"""The rows of the results, and their Markdown."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, fields

from .bench import Samples

Unit = Callable[[float], str]
DIFFERS = "DIFFERS"


@dataclass
class Row:
    work: str
    relcache: str = ""
    against: str = ""
    ratio: str = ""
    target: str = ""
    verdict: str = ""
    memory: str = ""


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def seconds(value: float) -> str:
    return f"{number(value)} s" if value >= 1 else f"{number(1000 * value)} ms"


def speed(value: float) -> str:
    return f"{number(value)} images/s"


def size(value: float) -> str:
    return f"{number(value / 2**20)} MiB"


def flow(value: float) -> str:
    return f"{number(value / 1e9)} GB/s"


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def agreement(same: bool) -> str:
    return "agrees" if same else DIFFERS


def shown(samples: Samples, key: str, unit: Unit) -> str:
    value = samples.median(key)
    return samples.absent if value is None else unit(value)


def compare(
    work: str, ours: Samples, peer: str, theirs: Samples, key: str, unit: Unit, target: float | None, memory: str = ""
) -> Row:
    """How many times better relcache's median of `key` is. More is better for a speed, and less for the rest."""
    row = Row(
        work, shown(ours, key, unit), f"{peer}: {shown(theirs, key, unit)}", target=f"{target}×" if target else ""
    )
    if ours.runs and theirs.runs:
        ratio = ours[key] / theirs[key] if unit is speed else theirs[key] / ours[key]
        row.ratio, row.verdict = f"{number(ratio)}×", verdict(ratio >= target) if target else ""
    if memory:
        peaks = " / ".join(
            shown(samples, memory, size) if samples.median(memory) else "–" for samples in (ours, theirs)
        )
        row.memory = f"{peaks} {'resident' if memory == 'resident_bytes' else 'of tensors'}"
    return row


def markdown(rows: list[Row]) -> str:
    names = [column.name for column in fields(Row)]
    lines = [[*names[:-1], "peak memory, relcache / peer"], ["---"] * len(names), *map(astuple, rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
