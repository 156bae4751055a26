"""Loading the libtorch of the installed torch, which the engine needs."""

import ctypes
import importlib.util
from pathlib import Path

from .errors import EngineError

# libtorch keeps no stable interface from one version to the next.
TORCH = "2.11.0"
INSTALL = f"the extra `relcache[engine]` installs torch {TORCH}; Cache, Writer and Evaluator work beside any, or none"


def load(owns_process: bool = False) -> None:
    """It does not import torch, which takes seconds. Only the command makes the symbols global, to steer OpenMP."""
    from importlib.metadata import version

    package = importlib.util.find_spec("torch")
    if package is None or package.origin is None:
        raise EngineError(f"relcache's engine needs torch {TORCH}, and no torch is installed", INSTALL)
    if (found := version("torch")).partition("+")[0] != TORCH:
        raise EngineError(f"relcache's engine needs torch {TORCH}, and torch {found} is installed", INSTALL)
    library = Path(package.origin).parent / "lib" / "libtorch.so"
    try:
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL if owns_process else ctypes.RTLD_LOCAL)
    except OSError as error:
        raise EngineError(f"relcache's engine cannot load {library}: {error}", INSTALL) from None
