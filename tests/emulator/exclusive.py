"""Two GPUs in exclusive-process mode: each has room for the context of one process, until that ends."""

import dataclasses
import fcntl
import os
import threading

from gdsio.codec.nvimgcodec import library
from gdsio.cuda import driver
from tests import emulator
from tests.emulator import cupy

GPUS = 2


class CUDARuntimeError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.runtime"


def install(folder):
    """For the rest of this process, after `emulator.install`. Processes share the GPUs through `folder`."""
    contexts, current, load = set(), threading.local(), library.instance
    lock = threading.Lock()

    def get_device():
        return getattr(current, "index", 0)

    def set_device(index):
        """It makes the context, as it does from CUDA 12."""
        with lock:
            if index not in contexts:
                descriptor = os.open(f"{folder}/gpu-{index}", os.O_CREAT | os.O_RDWR)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    os.close(descriptor)
                    raise CUDARuntimeError(
                        "cudaErrorDevicesUnavailable: CUDA-capable device(s) is/are busy or unavailable"
                    ) from None
                contexts.add(index)
        current.index = index
        current.context = 1 + index

    def load_with_context():
        set_device(get_device())
        return load()

    def query():
        card = dataclasses.replace(emulator.DRIVER.cards[0], exclusive=True)
        cards = tuple(dataclasses.replace(card, has_context=index in contexts) for index in range(GPUS))
        return dataclasses.replace(emulator.DRIVER, cards=cards)

    runtime = cupy.cuda.runtime
    runtime.getDevice, runtime.setDevice, runtime.getDeviceCount = get_device, set_device, lambda: GPUS
    cupy.cuda.driver.ctxGetCurrent = lambda: getattr(current, "context", 0)
    cupy.cuda.driver.ctxSetCurrent = lambda context: setattr(current, "context", context)
    library.instance, driver.query = load_with_context, query
