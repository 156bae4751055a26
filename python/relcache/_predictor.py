"""A trained run on new photos, which needs the engine."""

import os
from functools import partial
from typing import Any

import numpy as np

from . import _engine
from . import _native as _core
from ._arguments import Array, ArrayLike, StrPath, absolute, numbers, whole
from ._graph import Object, Relation, SceneGraph
from ._jobs import Run
from ._listener import Listener
from .errors import ArgumentError


def _pixels(photo: StrPath | ArrayLike) -> Array:
    if isinstance(photo, str | os.PathLike):
        return _core.decode(photo, True)
    if hasattr(photo, "getexif"):
        from PIL import ImageOps

        photo = ImageOps.exif_transpose(photo).convert("RGB")
    array = numbers("photo", photo)
    if array.dtype != np.uint8:
        raise ArgumentError(f"photo has the dtype {array.dtype}, expected uint8")
    if array.ndim == 2:
        array = np.stack([array] * 3, 2)
    if array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise ArgumentError(f"photo has the shape {list(array.shape)}, expected [height, width, 3] in RGB")
    # A camera may write its next frame into the same array.
    return array.copy(order="C")


class Predictor:
    """A run that is loaded once, and asked about any number of photos. Its detector loads with the first.

    The keyword arguments are the flags of `relcache predict`.
    """

    def __init__(
        self,
        run: Run | StrPath,
        *,
        top: int = 50,
        per_pair: int = 1,
        logit_adjustment: float | None = None,
        detector: StrPath | None = None,
        device: str = "auto",
        memory: int | str | None = None,
    ) -> None:
        _engine.load()
        from ._engine import _native

        self._run = run.path if isinstance(run, Run) else absolute(run)
        self._options: dict[str, Any] = {
            "top": whole("top", top, 1, 1_000_000),
            "per_pair": whole("per_pair", per_pair, 1),
            "logit_adjustment": logit_adjustment,
            "detector": None if detector is None else str(detector),
            "device": device,
            "memory": memory,
        }
        arguments = {"run": self._run, "compute": _engine.compute(device, memory), **self._options}
        self._inner = _native.Predictor(arguments, Listener())

    def predict(self, photo: StrPath | ArrayLike) -> SceneGraph:
        """`photo` is a path, a PIL image, or [height, width, 3] RGB bytes. An EXIF orientation is applied."""
        pixels = _pixels(photo)
        height, width = pixels.shape[:2]
        objects, relations = self._inner.predict(pixels.tobytes(), width, height, Listener())
        things = [Object(label, (x1, y1, x2, y2), score) for label, (x1, y1, x2, y2), score in objects]
        return SceneGraph((width, height), things, [Relation(*relation) for relation in relations], pixels)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Predictor, self._run, **self._options), ()

    def __repr__(self) -> str:
        return f"Predictor({str(self._run)!r})"
