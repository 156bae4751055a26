"""What relcache raises and warns of."""


class Error(Exception):
    """A failure, worded for the person who has to fix it. `help` says what to do, where there is something to say."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message, help)
        self.message, self.help = message, help

    def __str__(self) -> str:
        return self.message if self.help is None else f"{self.message}\nhelp: {self.help}"


class ArgumentError(Error, ValueError):
    """An argument has a wrong shape, dtype, index or value. The message names it."""


class DamagedError(Error):
    """A stored file is not what was written."""


class OutOfMemoryError(Error, MemoryError):
    """The device or the memory budget refused an allocation."""


class EngineError(Error, ImportError):
    """The engine cannot be loaded, since torch is absent or of another version."""


class DataWarning(UserWarning):
    """Something was left out or repaired, or looks wrong."""
