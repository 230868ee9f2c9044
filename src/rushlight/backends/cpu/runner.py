"""The generated code that walks a plan and shares its parts among threads.

A plan is an array of integers: the number of tasks, and then each task.

    task:    length, parts, chunks, calls, where its last chunk's calls start, scratch bytes; then the calls
    call:    length, kernel, operands, whether it reduces across chunks, cycles spent; the operands; the integers
    operand: slot, offset, step for each chunk, step for each part

Each thread has a queue of parts, packed as (end << 32 | next). It takes from its own first, so that the same data
tends to stay in the same cache, and then from the others, so that a descheduled thread stalls nobody.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rushlight.backends.cpu.language import Function, Pointer, Value
from rushlight.backends.cpu.loops import FAILED, FINISHED
from rushlight.backends.cpu.target import Target
from rushlight.compiler.plan import ERRORS, SCRATCH
from rushlight.graph.dtypes import int32, int64

LENGTH, PARTS, CHUNKS, CALLS, LAST_CALLS, SCRATCH_BYTES, TASK_HEAD = range(7)
KERNEL, OPERANDS, REDUCES, CYCLES, CALL_HEAD = range(1, 6)
OPERAND_LENGTH = 4
MAX_OPERANDS = 256

# The pool's cells. Those that different threads write lie 128 bytes apart.
THREADS, STOP, ACQUIRE, RELEASE, YIELD, PROFILE = range(6)
TASK, TABLE = 16, 17
DONE = 32
FIRST_THREAD, THREAD_LENGTH = 48, 32
QUEUE, SLEEPING, LOCK = 0, 16, 17

SPINS_BEFORE_YIELD = 64
SPINS_BEFORE_SLEEP = 64 * 512  # about a millisecond


def generate(target: Target) -> str:
    return "".join(str(part(target)) for part in (_run_part, _drain, _run, _work))


def _run_part(target: Target) -> Function:
    k = Function("run_part", 5)
    pool, task, table = (argument.pointer() for argument in k.arguments[:3])
    part, thread = k.arguments[3:]
    addresses = k.array(int64, MAX_OPERANDS)
    chunks, scratch = task[CHUNKS], table[SCRATCH] + thread * task[SCRATCH_BYTES]
    first = part * chunks / task[PARTS]
    with k.loop((part + 1) * chunks / task[PARTS], start=first) as chunk:
        place = k.variable(k.literal(TASK_HEAD).unless(chunk.equals(chunks - 1), task[LAST_CALLS]))
        with k.loop(task[CALLS]):
            call = task + place.value
            with k.loop(call[OPERANDS]) as number:
                operand = call + (number * OPERAND_LENGTH + CALL_HEAD)
                base = table[operand[0]].unless(operand[0].equals(SCRATCH), scratch)
                addresses[number] = base + operand[1] + chunk * operand[2] + part * operand[3]
            integers = call + (call[OPERANDS] * OPERAND_LENGTH + CALL_HEAD)
            fresh = chunk.equals(first) | call[REDUCES].equals(0)
            with _profiled(k, target, pool[PROFILE].differs(0), call + CYCLES):
                k.invoke(call[KERNEL].pointer().name, [addresses.address(), integers.address(), fresh.cast(int64)])
            place.value = place.value + call[LENGTH]
    return k


@contextmanager
def _profiled(k: Function, target: Target, wanted: Value, total: Pointer) -> Iterator[None]:
    clock = "@llvm.readcyclecounter" if target.is_x86 else "@llvm.readsteadycounter"
    start = k.variable(0)
    with k.when(wanted):
        start.value = k.call(clock, [], int64)
    yield
    with k.when(wanted):
        total.atomic("add", k.call(clock, [], int64) - start.value)


def _thread(pool: Pointer, number: Value) -> Pointer:
    return pool + (number * THREAD_LENGTH + FIRST_THREAD)


def _drain(target: Target) -> Function:
    """Run parts until every queue is empty, and add how many to the third argument."""
    k = Function("drain", 3)
    pool, thread, count = k.arguments[0].pointer(), k.arguments[1], k.arguments[2].pointer()
    threads = pool[THREADS]
    with k.loop(thread + threads, start=thread) as turn, k.repeat() as keep_going:
        queue = _thread(pool, turn.unless(turn >= threads, turn - threads)) + QUEUE
        word = queue.atomic_load()
        part = word & 0xFFFFFFFF
        keep_going(part < (word >> 32))
        # The task is read after the claim. It cannot change until this part is reported done.
        with k.when(queue.compare_and_swap(word, word + 1)):
            k.invoke("@run_part", [k.arguments[0], pool[TASK], pool[TABLE], part, thread])
            count[0] = count[0] + 1
    with k.when(count[0] > 0):
        (pool + DONE).atomic("add", count[0])
    return k


def _drained(k: Function, pool: Pointer, thread: Value) -> Value:
    count = k.array(int64, 1)
    count[0] = 0
    k.invoke("@drain", [pool.address(), thread, count.address()])
    return count[0]


def _relax(k: Function, target: Target, pool: Pointer, spins: Value) -> None:
    if target.is_x86:
        k.invoke("@llvm.x86.sse2.pause")
    elif target.is_arm:
        k.invoke("@llvm.aarch64.hint", ["i32 1"])
    with k.when(((spins + 1) & (SPINS_BEFORE_YIELD - 1)).equals(0)):  # another process may need this core
        k.call(pool[YIELD].pointer().name, [], int32)


@contextmanager
def _denormals_flushed(k: Function, target: Target) -> Iterator[None]:
    """Arithmetic on denormal numbers is up to a hundred times slower. The caller's mode comes back afterwards."""
    if target.is_x86:
        modes = k.array(int32, 2)
        k.invoke("@llvm.x86.sse.stmxcsr", [modes])
        modes[1] = (modes[0] & ~0x6000) | 0x9FC0  # round to nearest, trap nothing, flush inputs and results
        k.invoke("@llvm.x86.sse.ldmxcsr", [modes + 1])
        yield
        k.invoke("@llvm.x86.sse.ldmxcsr", [modes])
    elif target.is_arm:
        mode = k.call("@llvm.aarch64.get.fpcr", [], int64)
        k.invoke("@llvm.aarch64.set.fpcr", [mode | (1 << 24)])
        yield
        k.invoke("@llvm.aarch64.set.fpcr", [mode])
    else:
        yield


def _share(k: Function, target: Target, pool: Pointer, task: Pointer, table: Pointer) -> None:
    threads, parts = pool[THREADS], task[PARTS]
    pool[TASK], pool[TABLE], pool[DONE] = task.address(), table.address(), 0
    with k.loop(threads) as number:
        first, end = ((each * parts + threads - 1) / threads for each in (number, number + 1))
        (_thread(pool, number) + QUEUE).atomic("xchg", (end << 32) | first)
    with k.loop(threads.at_most(parts), start=1) as number:
        worker = _thread(pool, number)
        with (
            k.when((worker + SLEEPING).atomic_load().differs(0)),
            k.when((worker + SLEEPING).atomic("xchg", 0).differs(0)),
        ):
            k.invoke(pool[RELEASE].pointer().name, [worker[LOCK]])
    _drained(k, pool, k.literal(0))
    spins = k.variable(0)
    with k.repeat() as keep_going:
        keep_going((pool + DONE).atomic_load() < parts)
        _relax(k, target, pool, spins.value)
        spins.value = spins.value + 1


def _run(target: Target) -> Function:
    """Run a plan's tasks in order, and stop after one in which a check fails."""
    k = Function("run", 3)
    pool, plan, table = (argument.pointer() for argument in k.arguments)
    errors = table[ERRORS].pointer()
    place, remaining = k.variable(1), k.variable(plan[0])
    with _denormals_flushed(k, target), k.repeat() as keep_going:
        keep_going((remaining.value > 0) & errors[FAILED].equals(0))
        task = plan + place.value
        alone = task[PARTS].equals(1) | pool[THREADS].equals(1)
        with k.when(alone), k.loop(task[PARTS]) as part:
            k.invoke("@run_part", [pool.address(), task.address(), table.address(), part, k.literal(0)])
        with k.when(~alone):
            _share(k, target, pool, task, table)
        place.value, remaining.value = place.value + task[LENGTH], remaining.value - 1
    errors[FINISHED] = errors[FAILED].equals(0).cast(int64)
    return k


def _work(target: Target) -> Function:
    """A worker's life. A wake-up that it misses costs time only: the caller runs whatever nobody else takes."""
    k = Function("work", 2)
    pool, thread = k.arguments[0].pointer(), k.arguments[1]
    own, spins = _thread(pool, thread), k.variable(0)
    with _denormals_flushed(k, target), k.repeat() as keep_going:
        keep_going((pool + STOP).atomic_load().equals(0))
        spins.value = (spins.value + 1).unless(_drained(k, pool, thread) > 0, 0)
        _relax(k, target, pool, spins.value)
        with k.when(spins.value > SPINS_BEFORE_SLEEP):
            (own + SLEEPING).atomic("xchg", 1)
            k.call(pool[ACQUIRE].pointer().name, [own[LOCK], "i32 1"], int32)
            spins.value = k.literal(0)
    return k
