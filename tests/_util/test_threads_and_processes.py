"""The pools, at the moments when they are easiest to hang."""

import _thread
import os
import signal
import struct
import sys
import threading
import time
from concurrent.futures import Future
from multiprocessing.connection import Connection

import psutil
import pytest

from gdsio._util.processes import ProcessPool
from gdsio._util.threads import Threads, result_of
from gdsio.errors import MachineError


@pytest.mark.timeout(30)
@pytest.mark.parametrize("waits", [True, False], ids=["for the result", "to close"])
def test_a_worker_that_dies_halfway_through_its_result_hangs_nobody(tmp_path, waits):
    def die_during_the_next_result():
        def send_half(connection, data, *_):
            os.write(connection.fileno(), struct.pack("!i", 1000) + bytes(500))
            (tmp_path / "sent").touch()
            time.sleep(0.1 if waits else 60)
            os.kill(os.getpid(), signal.SIGKILL)

        Connection.send_bytes = send_half

    with ProcessPool(1) as pool:
        pool.submit(die_during_the_next_result).result()
        future = pool.submit(int)
        while not (tmp_path / "sent").exists():
            time.sleep(0.01)
        if not waits:
            pool.close()
        with pytest.raises(MachineError, match=r"process died \(SIGKILL\)" if waits else "were stopped"):
            result_of(future)


@pytest.mark.timeout(30)
def test_one_death_fails_every_task_of_the_pool():
    with ProcessPool(2) as pool:
        slow = pool.submit(time.sleep, 60)
        pool.submit(os._exit, 3)
        with pytest.raises(MachineError, match="a worker process died"):
            slow.result()
        with pytest.raises(MachineError, match="a worker process died"):
            pool.submit(int)


def test_a_task_that_raises_leaves_its_worker_running():
    with ProcessPool(1) as pool:
        worker = pool.submit(os.getpid).result()
        with pytest.raises(ZeroDivisionError) as raised:
            pool.submit(lambda: 1 / 0).result()
        assert "<lambda>" in str(raised.value.__cause__)
        assert pool.submit(os.getpid).result() == worker != os.getpid()
    assert not psutil.pid_exists(worker)


def test_workers_import_from_the_parents_path_and_not_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "selectors.py").write_text("raise SystemExit")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/only_here.py").write_text("VALUE = 7")
    monkeypatch.setattr(sys, "path", [str(tmp_path / "lib"), *map(os.path.abspath, sys.path)])
    monkeypatch.chdir(tmp_path)
    with ProcessPool(1) as pool:
        assert pool.submit(lambda: __import__("only_here").VALUE).result() == 7


@pytest.mark.timeout(30)
def test_workers_get_a_long_or_relative_path_after_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, *(f"/absent/{'x' * 200}/{n}" for n in range(2000)), ""])
    started_in = os.getcwd()
    monkeypatch.chdir(tmp_path)
    with ProcessPool(1) as pool:
        assert os.path.samefile(pool.submit(lambda: sys.path[-1]).result(), started_in)


def test_a_dead_worker_does_not_end_a_program_by_sigpipe():
    before = signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        with ProcessPool(1) as pool:
            (worker := psutil.Process(pool.submit(os.getpid).result())).kill()
            while worker.status() != psutil.STATUS_ZOMBIE or worker.num_threads() > 1:
                time.sleep(0.01)
            with pytest.raises(MachineError, match="a worker process died"):
                pool.submit(int).result()
    finally:
        signal.signal(signal.SIGPIPE, before)


def test_a_worker_that_cannot_start_is_a_fault_of_the_machine(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    with ProcessPool(1) as pool, pytest.raises(MachineError, match="cannot start the worker processes"):
        pool.submit(int).result()


def test_closing_waits_for_a_thread_whose_start_was_interrupted(monkeypatch):
    begun, ended, start = threading.Event(), [], threading.Thread.start

    def interrupted_start(thread):
        start(thread)
        begun.wait()
        raise KeyboardInterrupt

    def task():
        begun.set()
        time.sleep(0.2)
        ended.append(True)

    threads = Threads(1, "gdsio-test")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(threading.Thread, "start", interrupted_start)
        threads.submit(task)
    threads.close()
    assert ended


def test_a_thread_that_cannot_start_is_a_fault_of_the_machine(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(MachineError, match="cannot start a thread"):
        Threads(1, "gdsio-test").submit(print)


def test_a_wait_notices_an_interrupt_that_did_not_wake_it():
    """A signal that comes just before a lock is waited for leaves the same state as `interrupt_main`."""
    future = Future()
    timers = threading.Timer(0.05, _thread.interrupt_main), threading.Timer(10, future.set_result, [None])
    for timer in timers:
        timer.start()
    with pytest.raises(KeyboardInterrupt):
        result_of(future)
    timers[1].cancel()
    assert not future.done()
