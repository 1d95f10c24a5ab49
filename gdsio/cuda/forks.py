"""Keeps a forked child from freeing its parent's CUDA objects, which only fails and prints tracebacks."""

import ctypes
import os
import weakref
from typing import Any, TypeVar

Owner = TypeVar("Owner")
_owners: weakref.WeakSet[Any] = weakref.WeakSet()


def kept_in_children(owner: Owner) -> Owner:
    _owners.add(owner)
    return owner


# A reference that nothing holds is the only kind that outlasts the interpreter's shutdown.
os.register_at_fork(after_in_child=lambda: ctypes.pythonapi.Py_IncRef(ctypes.py_object(list(_owners))))
