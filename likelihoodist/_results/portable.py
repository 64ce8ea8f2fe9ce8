"""Pickling that carries a user's local functions and classes along."""

import copyreg
import io
from typing import Any

import cloudpickle


class Portable:
    """A base for objects that are pickled to pass between processes of one version."""

    def __getstate__(self) -> bytes:
        _Pickler(stream := io.BytesIO()).dump(self.__dict__)
        return stream.getvalue()

    def __setstate__(self, state: bytes | dict[str, Any]) -> None:
        self.__dict__.update(cloudpickle.loads(state) if isinstance(state, bytes) else state)


class _Pickler(cloudpickle.Pickler):
    """Keeps a result inside another in the same stream, so that the two still share one fit."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Portable):
            return copyreg.__newobj__, (type(obj),), obj.__dict__  # type: ignore[attr-defined]
        return super().reducer_override(obj)
