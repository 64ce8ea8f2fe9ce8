"""Pickling that carries a user's local functions and classes along."""

from typing import Any

import cloudpickle


class Portable:
    """A base for objects that are pickled to pass between processes of one version."""

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: Any) -> None:
        vars(self).update(cloudpickle.loads(state))
