"""Loading the second extension module, which needs the libtorch in the installed torch."""

import atexit
import ctypes
import importlib.util
import sys
from functools import cache
from pathlib import Path
from typing import Any

from .._listener import Listener
from ..errors import EngineError

# libtorch keeps no stable interface from one version to the next.
TORCH = "2.11.0"
_INSTALL = f"the extra `relcache[engine]` installs torch {TORCH}; Cache, Writer and Evaluator work beside any, or none"


def _libtorch() -> Path:
    """Finds it without importing torch, which takes seconds."""
    from importlib.metadata import version

    package = importlib.util.find_spec("torch")
    if package is None or package.origin is None:
        raise EngineError(f"relcache's engine needs torch {TORCH}, and no torch is installed", _INSTALL)
    if (found := version("torch")).partition("+")[0] != TORCH:
        raise EngineError(f"relcache's engine needs torch {TORCH}, and torch {found} is installed", _INSTALL)
    return Path(package.origin).parent / "lib" / "libtorch.so"


@cache
def load(owns_process: bool = False) -> None:
    """Only the command makes libtorch's symbols global, which it needs to steer OpenMP."""
    libtorch = _libtorch()
    try:
        ctypes.CDLL(str(libtorch), ctypes.RTLD_GLOBAL if owns_process else ctypes.RTLD_LOCAL)
        from . import _native
    except (OSError, ImportError) as error:
        raise EngineError(f"relcache's engine does not load with {libtorch}: {error}", _INSTALL) from None
    if not owns_process:
        atexit.register(_native.finish, Listener())


class Bars(Listener):
    """Shows notes and progress bars, in a terminal or a notebook."""

    def __init__(self) -> None:
        from tqdm.auto import tqdm

        self._tqdm = tqdm
        self._bar: Any = None

    def begin(self, stage: str, total: int, unit: str) -> None:
        self.end()
        self._bar = self._tqdm(desc=stage, total=total, unit=f" {unit}", leave=False)

    def advance(self, units: int) -> None:
        if self._bar is not None:
            self._bar.update(units)

    def end(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def note(self, message: str) -> None:
        self._tqdm.write(message, file=sys.stderr)


def listener(progress: bool) -> Listener:
    return Bars() if progress else Listener()


def compute(device: object, memory: int | str | None) -> tuple[str, str | None]:
    return str(device), f"{memory}B" if isinstance(memory, int) else memory
