"""The worker threads: Python threads that stay inside generated code, without the interpreter's lock."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from functools import cache
from typing import Any

from rushlight.backends.cpu import objects, runner
from rushlight.backends.cpu.target import named
from rushlight.backends.cpu.threads import get_num_threads


@cache
def _entry_points() -> tuple[Any, Any]:
    target = named("host")
    code = objects.object_for(objects.symbol_for("runner", target), target, lambda: runner.generate(target))
    library = objects.link([code], ["run", "work"])
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))  # never unloaded under a worker
    word = ctypes.c_int64
    # `run` takes three arrays. Declaring their types would make a call take three times as long.
    return ctypes.CFUNCTYPE(None)(library["run"]), ctypes.CFUNCTYPE(None, word, word)(library["work"])


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _python_call(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


class Pool:
    """`threads` - 1 workers; the caller is the other. They sleep on CPython's own locks, which every system has."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.run, work = _entry_points()
        length = runner.FIRST_THREAD + threads * runner.THREAD_LENGTH
        self.memory = (ctypes.c_int64 * (length + 16))()
        self.address = -(-ctypes.addressof(self.memory) // 128) * 128
        cells = self.cells = (ctypes.c_int64 * length).from_address(self.address)
        cells[runner.THREADS] = threads
        self.alone = (ctypes.c_int64 * runner.FIRST_THREAD)()  # the cells of a pool without workers
        self.alone[runner.THREADS] = 1
        cells[runner.ACQUIRE] = _address(ctypes.pythonapi.PyThread_acquire_lock)
        cells[runner.RELEASE] = _address(ctypes.pythonapi.PyThread_release_lock)
        if sys.platform == "win32":
            cells[runner.YIELD] = _address(ctypes.windll.kernel32.SwitchToThread)
        else:
            cells[runner.YIELD] = _address(ctypes.CDLL(None).sched_yield)
        self.workers: list[tuple[threading.Thread, int]] = []
        for number in range(1, threads):
            lock = _python_call("PyThread_allocate_lock", ctypes.c_void_p)()
            _python_call("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 1)
            cells[runner.FIRST_THREAD + number * runner.THREAD_LENGTH + runner.LOCK] = lock
            thread = threading.Thread(target=self._work, args=(work, number), name=f"rushlight-{number}", daemon=True)
            thread.start()
            self.workers.append((thread, number))

    def _work(self, work: Any, number: int) -> None:
        work(self.address, number)  # a method, so that the thread keeps the cells alive

    def close(self) -> None:
        self.cells[runner.STOP] = 1
        for thread, number in self.workers:
            own = runner.FIRST_THREAD + number * runner.THREAD_LENGTH
            while thread.is_alive():
                if self.cells[own + runner.SLEEPING]:
                    self.cells[own + runner.SLEEPING] = 0
                    _python_call("PyThread_release_lock", None, ctypes.c_void_p)(self.cells[own + runner.LOCK])
                thread.join(0.001)


class _Current:
    """The process's pool, started by the first plan that runs."""

    def __init__(self) -> None:
        self.pool: Pool | None = None


current = _Current()


def pool() -> Pool:
    """The pool for the next plan. The caller holds the engine's lock, so no plan is running."""
    running = current.pool
    if running is None or running.threads != get_num_threads():
        current.pool = None
        if running is not None:
            running.close()
        running = current.pool = Pool(get_num_threads())
    return running


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=lambda: setattr(current, "pool", None))
