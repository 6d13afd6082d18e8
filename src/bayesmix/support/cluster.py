"""Sending values to a Dask cluster."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def large_tasks() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


class _Opaque:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self) -> Any:
        return self.value


def hold(client: Any, value: Any) -> Any:
    """Put a value on the cluster. Scattering would be lighter, but would not survive a worker's death."""
    with large_tasks():
        return client.submit(_Opaque(value), pure=False, key=f"bayesmix-{os.urandom(12).hex()}")
