"""A module's tensors as a flat dictionary, and back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rushlight.core import Tensor, no_grad
from rushlight.core.evaluation import transaction
from rushlight.nn.modules.members import BUFFER, PARAMETER, Members, joined
from rushlight.nn.parameter import Parameter

EXTRA_STATE = "_extra_state"  # the key of what a module's own get_extra_state() returns
OPTIONAL = "num_batches_tracked"  # much-used published weights predate this counter
MAX_LISTED = 12


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class Entry(NamedTuple):
    owner: Members
    name: str

    def value(self) -> Any:
        return self.owner.get_extra_state() if self.name == EXTRA_STATE else getattr(self.owner, self.name)


def entries(root: Members) -> Iterator[tuple[str, Entry]]:
    """What is saved, by key. A layer that is used twice has two keys."""
    for path, module in root.named_modules(remove_duplicate=False):
        for name, tensor in (module._members(PARAMETER) | module._members(BUFFER)).items():
            if tensor is not None and name not in module._transient:
                yield joined(path, name), Entry(module, name)
        if hasattr(type(module), "get_extra_state"):
            yield joined(path, EXTRA_STATE), Entry(module, EXTRA_STATE)


def _listed(keys: list[str]) -> str:
    rest = f" and {len(keys) - MAX_LISTED} more" if len(keys) > MAX_LISTED else ""
    return ", ".join(f'"{key}"' for key in keys[:MAX_LISTED]) + rest


def _key_faults(keys: IncompatibleKeys) -> Iterator[str]:
    missing, unexpected = keys
    if missing:
        yield f"Missing key(s) in state_dict: {_listed(missing)}."
    if unexpected:
        yield f"Unexpected key(s) in state_dict: {_listed(unexpected)}."
    if missing and unexpected:
        prefix = str(unexpected[0]).removesuffix(missing[0])
        if {prefix + key for key in missing} <= set(unexpected):
            yield f'The keys seem to carry the prefix "{prefix}": remove it.'


def _value_faults(targets: Mapping[str, Entry], state: Mapping[str, Any], assign: bool) -> Iterator[str]:
    for key, entry in targets.items():
        given, own = state[key], entry.value()
        if not isinstance(given, Tensor):
            yield f'"{key}" must be a rushlight tensor, not {type(given).__module__}.{type(given).__name__}.'
        elif given._shape != own._shape:
            yield f"size mismatch for {key}: the state dict has shape {given._shape}, the model {own._shape}."
        elif assign and own.requires_grad and not given.dtype.is_floating_point:
            yield f'"{key}" is trained, so it cannot be assigned a tensor of {given.dtype}.'


def load(root: Members, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict takes a dictionary, not {type(state).__name__}. Read a file with load().")
    wanted = dict(entries(root))
    keys = IncompatibleKeys(
        [key for key, entry in wanted.items() if key not in state and entry.name != OPTIONAL],
        [key for key in state if key not in wanted],
    )
    tensors = {key: entry for key, entry in wanted.items() if key in state and entry.name != EXTRA_STATE}
    faults = [*(_key_faults(keys) if strict else ()), *_value_faults(tensors, state, assign)]
    if faults:
        heading = f"Error(s) in loading state_dict for {type(root).__name__}, which is unchanged:"
        raise RuntimeError("\n\t".join([heading, *faults]))
    if assign:
        for key, entry in tensors.items():
            own, given = entry.value(), state[key]
            setattr(*entry, Parameter(given, own.requires_grad) if isinstance(own, Parameter) else given)
    else:
        with no_grad(), transaction():
            # Read first: the dictionary may hold this model's own tensors under other keys.
            values = [state[key].clone() for key in tensors]
            for entry, value in zip(tensors.values(), values):
                entry.value().copy_(value)
    for key, entry in wanted.items():
        if entry.name == EXTRA_STATE and key in state:
            entry.owner.set_extra_state(state[key])
    return keys
