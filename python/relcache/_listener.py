"""Where the messages of long work go."""

import inspect
import logging
import warnings

from .errors import DataWarning

LOG = logging.getLogger("relcache")


def warn(message: str) -> None:
    """Warns at the first line outside the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "relcache":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


class Listener:
    """Logs notes, warns of warnings, and shows no progress."""

    def begin(self, stage: str, total: int, unit: str) -> None:
        pass

    def advance(self, units: int) -> None:
        pass

    def end(self) -> None:
        pass

    def note(self, message: str) -> None:
        LOG.info("%s", message)

    def warn(self, message: str) -> None:
        warn(message)
