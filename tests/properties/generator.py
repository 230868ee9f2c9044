"""Seeded random programs. Each line is tried under PyTorch as it is written, which gives the shapes for the next."""

import random
from math import prod

import torch

from tests.properties.programs import External, Program, namespace, reference, saving_copies

SMALL = (1, 2, 3, 3, 4, 5, 7)
LARGE = (1, 3, 8, 15, 16, 17, 33, 64, 67, 130, 257)
ROUND = (1, 2, 4, 6, 8, 12, 16, 20, 32, 48)
MOST_ELEMENTS = 150_000
OPTIMIZERS = (
    "SGD(parameters, lr=0.01)",
    "SGD(parameters, lr=0.01, momentum=0.9, weight_decay=0.1)",
    "AdamW(parameters, lr=0.01, eps=0.01)",
)
UNARY = (
    *("{}.relu()", "{}.tanh()", "{}.sigmoid()", "{}.sin()", "(-{})", "{}.abs()", "{}.clone()", "({} * 0.7 + 0.2)"),
    *("{}.tanh().exp()", "({}.square() + 1).log()", "({}.square() + 1).sqrt()", "{}.clamp(-0.55, 0.85)"),
    *("F.gelu({})", "F.leaky_relu({}, 0.1)", "(1 - {})", "({} ** 2)"),
)
BINARY = (
    *("({0} + {1})", "({0} - {1})", "({0} * {1})", "({1} * {0})", "({0} / ({1}.square() + 1))"),
    *("rl.maximum({0}, {1} + 0.013)", "rl.where({1} > 0.11, {0}, {1})", "{0}.masked_fill({1} < -0.31, 0.5)"),
)
EXACT = (
    *("({0} + {1})", "({0} * {1})", "({0} == {1})", "rl.maximum({0}, {1})", "rl.where({1}.bool(), {0}, {1})"),
    *("{0}.sum({axis}, keepdim=True)", "{0}.any({axis}, True)", "{0}.max({axis}, True).indices", "{0}"),
)
WRITES = ("{0}.add_({1})", "{0}.mul_({1})", "{0}.sub_({1}, alpha=0.5)", "{0}.copy_({1})", "{0}[...] = {1}")
UNARY_WRITES = ("{0}.mul_(0.9)", "{0}.zero_()", "{0}.fill_(0.25)", "{0}.relu_()", "{0}.clamp_(-0.45, 0.65)")


class Writer:
    def __init__(self, seed, sizes):
        self.random = random.Random(seed)
        self.choose = self.random.choice
        self.sizes = sizes
        self.program = Program(self.choose(["float32", "float32", "float64"]), self.choose(OPTIMIZERS))
        self.values = []  # the names of the floating-point tensors that a line may use
        self.replay()

    def replay(self):
        self.names = namespace(torch, self.program) | {"read": lambda tensor: None}
        for name in self.program.names("argument"):
            self.names[name] = self.program.externals[name].make(torch, name, self.program.dtype)
        exec("\n".join(self.program.lines), self.names)

    def chance(self, probability):
        return self.random.random() < probability

    def external(self, shape, role=None, below=None):
        if prod(shape) > MOST_ELEMENTS:
            raise ValueError("too large")
        role = role or self.choose(["parameter", "parameter", "argument", "buffer"])
        name = f"{role[0]}{len(self.program.externals)}"
        self.program.externals[name] = External(role, tuple(shape), below)
        self.names[name] = self.program.externals[name].make(torch, name, self.program.dtype)
        if below is None:
            self.values.insert(0, name)
        return name

    def fresh_shape(self, rank):
        while prod(shape := [self.choose(self.sizes) for _ in range(rank)]) > MOST_ELEMENTS // 2:
            pass
        return shape

    def value(self, ranks=range(5), such_that=lambda tensor: True):
        """A name and its shape. Recent values are preferred, so that programs grow deep."""
        fitting = [name for name in self.values if self.names[name].ndim in ranks and such_that(self.names[name])]
        if not fitting or self.chance(0.05):
            name = self.external(self.fresh_shape(self.choose(ranks)))
        else:
            name = self.choose(fitting[-2:] if self.chance(0.7) else fitting)
        return name, list(self.names[name].shape)

    def shaped(self, shape):
        fitting = [name for name in self.values if list(self.names[name].shape) == list(shape)]
        return self.choose(fitting) if fitting and self.chance(0.7) else self.external(shape)

    def broadcastable(self, shape):
        if self.chance(0.5):
            shape = [size if self.chance(0.6) else 1 for size in shape[self.random.randint(0, len(shape)) :]]
        return self.shaped(shape)

    def axis(self, shape):
        return self.random.randrange(len(shape))

    def subscript(self, shape):
        parts = []
        for size in shape[: self.random.randint(1, len(shape))]:
            start = self.random.randrange(size)
            stop = self.random.randint(start + 1, size)
            parts.append(self.choose([":", ":", f"{start}", f"{start}:{stop}", f"{start}::2", f":{stop}", "-1"]))
        return f"[{', '.join(parts)}]"

    # ---- expressions that make a new tensor

    def unary(self):
        return self.choose(UNARY).format(self.value()[0])

    def binary(self):
        x, shape = self.value()
        return self.choose(BINARY).format(x, self.broadcastable(shape))

    def reduction(self):
        x, shape = self.value(range(1, 5))
        axes = tuple(self.random.sample(range(len(shape)), self.random.randint(1, len(shape))))
        keep = f"keepdim={self.chance(0.5)}"
        return x + self.choose(
            [
                *(f".{name}({axes}, {keep})" for name in ("sum", "mean", "mean", "amax", "logsumexp")),
                *(f".{name}({axes[0]})" for name in ("softmax", "log_softmax", "cumsum")),
                f".var({axes}, correction=0, {keep})",
                f".min({axes[0]}, {keep}).values",
            ]
        )

    def product(self):
        x, shape = self.value(range(1, 5))
        depth, columns = shape[-1], self.choose(self.sizes)
        form = self.choose(["linear", "linear", "right", "batched", "gram", "vector"])
        if form == "linear":
            return f"F.linear({x}, {self.shaped([columns, depth])}, {self.shaped([columns])}) * {depth**-0.5:.2}"
        if form == "gram" and len(shape) > 1:
            other = f"{x}.transpose(-1, -2)"
        elif form == "vector":
            other = self.shaped([depth])
        else:
            other = self.shaped([*(shape[:-2] if form == "batched" else []), depth, columns])
        return f"{x} @ {other} * {depth**-0.5:.2}"

    def convolution(self):
        x, shape = self.value([3, 4, 4])
        rank = len(shape) - 2
        groups = self.choose([1, 1, 1, shape[1], 2 - shape[1] % 2])
        outputs = groups * (self.choose(self.sizes[:-2]) if groups < 3 else self.choose([1, 2]))
        kernel = self.choose([[3, 3], [3, 3], [1, 1], [5, 5], [2, 3]])[:rank]
        options = f"stride={self.choose([1, 1, 1, 2, 3])}, padding={self.choose([0, 1, 1, 2])}"
        options += f", dilation={self.choose([1, 1, 1, 2])}, groups={groups}"
        if self.chance(0.15):
            name, weight = "conv_transpose", [shape[1], outputs // groups, *kernel]
        else:
            name, weight = "conv", [outputs, shape[1] // groups, *kernel]
        bias = self.shaped([outputs]) if self.chance(0.6) else None
        return f"F.{name}{rank}d({x}, {self.shaped(weight)}, {bias}, {options}) * {prod(weight[1:]) ** -0.5:.2}"

    def pooling(self):
        x, shape = self.value([3, 4, 4])
        rank, window = len(shape) - 2, self.choose(["2", "2", "3, 2, 1", "3, 1, 1", "2, ceil_mode=True"])
        return self.choose(
            [
                *(f"F.{kind}_pool{rank}d({x}, {window})" for kind in ("max", "max", "avg")),
                f"F.adaptive_avg_pool{rank}d({x}, {self.choose([1, 2, 3])})",
                f"F.interpolate({x}, scale_factor=2)",
            ]
        )

    def normalisation(self):
        x, shape = self.value(range(2, 5))
        if self.chance(0.3):
            return f"F.layer_norm({x}, {shape[-1:]}, {self.shaped(shape[-1:])}, {self.shaped(shape[-1:])}, 0.1)"
        weight, bias, mean = self.shaped(shape[1:2]), self.shaped(shape[1:2]), self.external(shape[1:2], "buffer")
        self.values.remove(mean)
        return f"F.batch_norm({x}, {mean}, {mean}.square() + 1, {weight}, {bias}, {self.chance(0.8)}, eps=0.1)"

    def joining(self):
        x, shape = self.value(range(1, 5))
        axis = self.axis(shape)
        other = [self.choose([size, *self.sizes]) if at == axis else size for at, size in enumerate(shape)]
        form = self.choose(["cat", "cat", "stack", "pad", "flip", "roll", "repeat"])
        if form == "cat":
            return f"rl.cat([{x}, {self.shaped(other)}{self.choose(['', f', {x}'])}], {axis})"
        if form == "stack" and len(shape) < 4:
            return f"rl.stack([{x}, {self.shaped(shape)}], {axis})"
        if form == "pad":
            widths = [self.random.randint(-1, 3) for _ in range(2 * self.random.randint(1, len(shape)))]
            return f"F.pad({x}, {widths}, value={self.choose([0.0, 0.5])}).clone()"
        if form == "repeat":
            return f"{x}.repeat({[self.choose([1, 1, 2]) for _ in shape]})"
        return f"{x}.flip({axis})" if form == "flip" else f"{x}.roll({self.random.randint(-3, 3)}, {axis})"

    def indexing(self):
        x, shape = self.value(range(1, 5))
        axis, count = self.axis(shape), self.choose(self.sizes)
        form = self.choose(["select", "gather", "scatter", "loss"])
        if form == "select":
            return f"{x}[{':, ' * axis}{self.external([count], 'argument', shape[axis])}]"
        if form == "loss" and len(shape) > 1:
            return f"F.cross_entropy({x}, {self.external(shape[:1] + shape[2:], 'argument', shape[1])})"
        picked = [count if at == axis else size for at, size in enumerate(shape)]
        index = self.external(picked, "argument", shape[axis])
        if form == "scatter":
            return f"{x}.scatter_add({axis}, {index}, {self.shaped(picked)})"
        return f"{x}.gather({axis}, {index})"

    def other_type(self):
        x, shape = self.value(range(1, 5))
        other, rank = self.shaped(shape), len(shape)
        dtype = self.choose(["bool", "uint8", "int8", "int16", "int32", "int64", "float64"])
        first, second = (f"({name}.detach() * 3).clamp(0, 9).long().to(rl.{dtype})" for name in (x, other))
        for _ in range(2):
            axis = self.axis(shape)
            first += self.choose(["", f".flip({axis})", f".roll(1, {axis})", f".amax({axis}, True)", ".mT.clone().mT"])
            first = self.choose(EXACT).format(first, second, axis=axis)
        order = self.random.sample(range(rank), rank)
        return f"{first}.permute({order}).contiguous().to({x}.dtype) * 0.1"

    # ---- lines

    def new_name(self):
        return f"v{len(self.program.lines)}"

    def compute(self):
        makers = [self.unary, self.binary, self.reduction, self.product, self.convolution, self.pooling]
        makers += [self.normalisation, self.joining, self.indexing, self.other_type]
        expression = self.random.choices(makers, [4, 5, 3, 3, 3, 1.5, 1.5, 2, 1.5, 1])[0]()
        # PyTorch passes a permuted layout on to results, and the layout decides whether a later reshape aliases.
        line = f"{self.new_name()} = ({expression}).contiguous()"
        return f"with rl.no_grad(): {line}" if self.chance(0.04) else line

    def view(self):
        x, shape = self.value(range(1, 5))
        axis = self.axis(shape)
        forms = [
            *(self.subscript(shape), self.subscript(shape), ".detach()", ".reshape(-1)", f".reshape({shape[::-1]})"),
            *(f".flatten({axis})", f".transpose({axis}, {self.axis(shape)})", f".chunk(2, {axis})[-1]"),
            f".permute({self.random.sample(range(len(shape)), len(shape))})",
            f".unsqueeze({axis})",
            f".expand({[self.choose(self.sizes) if size == 1 else size for size in shape]})",
            f".unfold({axis}, 2, {self.choose([1, 2, 3])}).clone().contiguous()",
        ]
        return f"{self.new_name()} = {x}{self.choose(forms)}"

    def write(self):
        x, shape = self.value(such_that=lambda tensor: 0 not in tensor.stride())
        tensor = self.names[x]
        base = tensor if tensor._base is None else tensor._base
        if 0 in tensor.stride():
            raise ValueError("its elements overlap")
        # What lasts, and whatever is detached from something, must not join one step's tape.
        untracked = base.grad_fn is None or self.chance(0.15)
        through_data = untracked and self.chance(0.4)
        target = x + ".data" * through_data + (self.subscript(shape) if shape and self.chance(0.5) else "")
        if self.chance(0.3):
            line = self.choose(UNARY_WRITES).format(target)
        else:
            source = self.broadcastable(list(eval(target, self.names).shape))
            shared = self.names[source].untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr()
            # Overwriting a whole tensor takes its history off the tape, where PyTorch sends zeros through it.
            forms = WRITES[:3] if not untracked and eval(target, self.names).numel() == base.numel() else WRITES
            line = self.choose(forms).format(target, source + ".detach()" * through_data + ".clone()" * shared)
        return f"with rl.no_grad(): {line}" if untracked and not through_data else line

    def read(self):
        x = self.value()[0]
        return f"read({x}.grad)" if x[0] == "p" else f"read({x})"

    def loss(self, through=""):
        x, shape = self.value(such_that=lambda tensor: tensor.grad_fn is not None)
        return f"({x}{through} * {self.external(shape, 'argument')}).sum() * {prod(shape) ** -0.5:.2}"

    def backward(self):
        return f"({self.loss()}).backward(retain_graph=True)"

    def last_backward(self):
        return f"({self.loss()}).backward()"

    def differentiate(self):
        x = self.value(such_that=lambda tensor: tensor.requires_grad)[0]
        gradient = f"rl.autograd.grad({self.loss('.sin()')}, {x}, create_graph=True)[0]"
        return f"{self.new_name()} = {gradient}.clone().contiguous()"

    def optimise(self):
        self.replay()
        return "optimizer." + self.choose(["step()", "step()", "zero_grad()", "zero_grad(set_to_none=False)"])

    def forget(self):
        return f"del {self.choose([name for name in self.values if name[0] == 'v'])}"

    def attempt(self, maker):
        externals, values, name = dict(self.program.externals), list(self.values), self.new_name()
        try:
            line = maker()
            exec(line, self.names)
            if (made := self.names.get(name)) is not None:
                if not (0 < made.numel() <= MOST_ELEMENTS and made.ndim < 5 and made.abs().max() < 100):
                    raise ValueError("out of bounds")
                self.values.append(name)
        except (RuntimeError, IndexError, ValueError, NameError):
            self.program.externals, self.values = externals, values
            self.replay()
            return
        self.values = [name for name in self.values if name in self.names]
        self.program.lines.append(line)


def generate(seed, sizes=SMALL, length=16):
    """A program that PyTorch accepts and whose results are well conditioned."""
    for attempt in range(100):
        with saving_copies():
            writer = Writer(f"{seed} {attempt}", sizes)
            makers = [writer.compute, writer.view, writer.write, writer.read, writer.backward, writer.differentiate]
            makers += [writer.optimise, writer.forget]
            for maker in writer.random.choices(makers, [12, 4, 3, 1, 1, 0.4, 0.7, 1.5], k=length):
                writer.attempt(maker)
            for maker in writer.last_backward, writer.optimise, writer.read, writer.read:
                writer.attempt(maker)
        if reference(writer.program) is not None:
            return writer.program
    raise AssertionError(f"Seed {seed} gave no usable program.")
