"""Time whole training steps of Rushlight beside tuned PyTorch, and check that both learn alike.

Every contender starts from the same weights on the same batches. Memory is the peak above what the imports took.
Exits 1 where a target is missed or results disagree.

The targets were set where torch.mm reaches 42% of the FMA peak (AMD Zen 5). Where peak.py shows it reaching over
70%, the ratios of the MLP and the recurrent nets shrink.
"""

import statistics
import sys
import time

import numpy as np
from harness import (
    COMPILED,
    PLAIN,
    TORCH,
    Table,
    apart,
    command_line,
    megabytes,
    steady_seconds,
    tensors,
    training_step,
)
from workloads import WORKLOADS, lib, nn

BATCHES = 4
ONE_THREAD_BELOW_MS = 100  # a longer step always gains from threads


def seed_weights(model, rng):
    state = model.state_dict()
    for name in sorted(name for name, _ in model.named_parameters()):
        shape = tuple(state[name].shape)
        if len(shape) > 1:
            values = rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        else:
            values = name.endswith("weight") + 0.1 * rng.standard_normal(shape)
        state[name] = lib.tensor(values.astype(np.float32))
    model.load_state_dict(state)


def set_dropout(model, on):
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.train(on)


def measure(setup, name, seconds):
    """A few steps without dropout to compare, then the timed ones."""
    workload, rng, imported_mb = WORKLOADS[name], np.random.default_rng(0), megabytes()
    model = workload.model()
    seed_weights(model, rng)
    batches = [tensors(setup, workload.batch(rng)) for _ in range(BATCHES)]
    step = training_step(setup, model)

    set_dropout(model, False)
    start = time.perf_counter()
    loss, logits = step(*batches[0])
    losses, first_s = [loss.item()], time.perf_counter() - start
    gradients = {key: p.grad.numpy().copy() for key, p in model.named_parameters()}
    losses += [step(*batch)[0].item() for batch in (*batches[1:], batches[0])]

    set_dropout(model, True)
    return {
        "setup": setup,
        "ms": 1e3 * steady_seconds(lambda: [step(*batch)[0].item() for batch in batches], seconds) / BATCHES,
        "first_s": first_s,
        "peak_mb": megabytes(peak=True) - imported_mb,
        "losses": losses,
        "logits": logits.detach().numpy(),
        "gradients": gradients,
        "images": batches[0][1].ndim == 4,
    }


def best_torch(name, seconds):
    runs = [apart(measure, TORCH, name, seconds)]
    if runs[0]["images"]:
        runs.append(apart(measure, TORCH._replace(channels_last=True), name, seconds))
    elif runs[0]["ms"] < ONE_THREAD_BELOW_MS:
        runs.append(apart(measure, TORCH._replace(one_thread=True), name, seconds))
    return min(runs, key=lambda run: run["ms"])


def learns_alike(ours, theirs):
    """The same logits, gradients and losses, and the same fall on the first batch when it comes round again.

    Rounding flips ReLUs, so a whole net's gradients agree only loosely; tests of single layers must be tight.
    """
    norm = np.linalg.norm
    floor = 1e-4 * max(norm(g) for g in theirs["gradients"].values())
    falls = [run["losses"][0] - run["losses"][-1] for run in (ours, theirs)]
    return (
        norm(ours["logits"] - theirs["logits"]) <= 2e-4 * norm(theirs["logits"])
        and all(norm(ours["gradients"][k] - g) <= 0.1 * (norm(g) + floor) for k, g in theirs["gradients"].items())
        and np.allclose(ours["losses"], theirs["losses"], rtol=5e-3)
        and np.isclose(*falls, rtol=0.1, atol=1e-6)
    )


def compare(args, name, target, table):
    peers, ours = [best_torch(name, args.seconds)], []
    for round_ in range(args.rounds):
        if round_:
            peers.append(apart(measure, peers[0]["setup"], name, args.seconds))
        ours.append(apart(measure, PLAIN if args.plain else COMPILED, name, args.seconds))
    peer_ms, our_ms = (statistics.median(run["ms"] for run in runs) for runs in (peers, ours))
    alike, ratio = learns_alike(ours[0], peers[0]), peer_ms / our_ms
    memory, note = (peers[0]["peak_mb"], ours[0]["peak_mb"]), "" if alike else "RESULTS DIFFER"
    table.row(name, peer_ms, our_ms, ratio, target, ours[0]["first_s"], *memory, note=note)
    return ratio, alike


def main():
    parser = command_line(__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"by default all of: {' '.join(WORKLOADS)}")
    parser.add_argument("--plain", action="store_true", help="an unchanged PyTorch loop, no compile(); target 1")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0, help="timed per process")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}; choose from {', '.join(WORKLOADS)}")

    times = dict.fromkeys(["torch ms", "ours ms", "ratio", "target", "first s"], ".2f")
    table = Table("workload", 10, {**times, "torch MB": ".0f", "our MB": ".0f"})
    ratios, short = [], []
    for name in args.names or WORKLOADS:
        target = 1.0 if args.plain else WORKLOADS[name].target
        try:
            ratio, alike = compare(args, name, target, table)
        except Exception as error:
            print(f"{name:12}failed: {error!r}")
            short.append(f"{name} failed")
            continue
        ratios.append(ratio)
        if not alike or ratio < target:
            short.append(f"{name} {ratio:.2f}/{target}" if alike else f"{name} wrong")
    mean = f"{statistics.geometric_mean(ratios):.2f}x" if ratios else "none"
    print(f"geometric mean {mean}; short: {', '.join(short) or 'none'}")
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
