"""Memory is used again only when nobody can see it."""

import weakref

import numpy as np

from gdsio.storage import buffers

SIZE = 4 << 20


def test_a_buffer_comes_back_only_when_its_last_view_is_gone():
    buffers.release_unused()
    view = buffers.recycled(SIZE).reshape(-1, 1024)[0][:9].data
    address = np.asarray(view).ctypes.data
    other = buffers.recycled(SIZE)
    assert other.ctypes.data != address and other.flags.writeable
    del view
    assert buffers.recycled(SIZE + 1).ctypes.data == address


def test_a_buffer_in_use_at_a_release_is_freed_when_it_is_dropped():
    buffer = buffers.recycled(SIZE)
    memory = weakref.ref(buffer.base.obj)
    buffers.release_unused()
    del buffer
    assert memory() is None
