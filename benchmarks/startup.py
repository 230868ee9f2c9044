"""What is paid once, and what must not pile up: the import, the first step, and memory over many steps.

A ratio is PyTorch's time over Rushlight's.
"""

import statistics
import subprocess
import sys

import numpy as np
from harness import (
    COMPILED,
    PLAIN,
    TORCH,
    Table,
    apart,
    command_line,
    empty_kernel_cache,
    megabytes,
    tensors,
    timed,
    torch_setups,
    training_step,
)
from workloads import WORKLOADS

IMPORTS = {"alone": "import {0}", "with nn and optim": "import {0}; {0}.nn.Linear; {0}.optim.AdamW"}


def import_seconds(statement):
    code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return float(subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE).stdout)


def stepper(setup, name):
    workload = WORKLOADS[name]
    step, batch = training_step(setup, workload.model()), tensors(setup, workload.batch(np.random.default_rng(0)))
    return lambda: step(*batch)[0].item()


def first_step_seconds(setup, name):
    """From making the model to reading the first loss."""
    return timed(lambda: stepper(setup, name)())


def memory_at(setup, name, marks):
    step, readings = stepper(setup, name), []
    for count in range(1, marks[-1] + 1):
        step()
        if count in marks:
            readings.append(megabytes())
    return readings


def imports(args):
    table = Table("import", 24, {"torch s": ".3f", "ours s": ".3f", "ratio": ".1f"})
    for label, statement in IMPORTS.items():
        rounds = [
            [import_seconds(statement.format(name)) for name in ("torch", "rushlight")] for _ in range(args.rounds)
        ]
        theirs, ours = map(statistics.median, zip(*rounds))
        table.row(label, theirs, ours, theirs / ours)


def first_step(args):
    table = Table(f"first step of {args.first}", 24, {"torch s": ".2f", "ours s": ".2f", "ratio": ".2f"})
    images = WORKLOADS[args.first].batch(np.random.default_rng(0))[0][0].ndim == 4
    theirs = min(apart(first_step_seconds, setup, args.first) for setup in torch_setups(images))
    for name, setup in ("plain", PLAIN), ("compiled", COMPILED):
        with empty_kernel_cache():
            for cache in "empty", "warm":
                ours = apart(first_step_seconds, setup, args.first)
                table.row(f"{name}, {cache} cache", theirs, ours, theirs / ours)


def memory(args):
    marks = sorted({max(args.steps // share, 1) for share in (100, 10, 2, 1)})
    table = Table(f"resident MB of {args.long}", 24, {f"step {mark}": ".1f" for mark in marks} | {"growth": "+.1%"})
    for setup in PLAIN, COMPILED, TORCH:
        readings = apart(memory_at, setup, args.long, marks)
        table.row(setup, *readings, readings[-1] / readings[0] - 1)


def main():
    parts = {"import": imports, "first": first_step, "memory": memory}
    parser = command_line(__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--rounds", type=int, default=5, help="of each import")
    parser.add_argument("--first", choices=WORKLOADS, default="resnet20", metavar="NAME", help="for the first step")
    parser.add_argument("--long", choices=WORKLOADS, default="mlp", metavar="NAME", help="for memory")
    parser.add_argument("--steps", type=int, default=10_000)
    args = parser.parse_args()
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
