"""Where each of a request's results lies: in a buffer of its own, over the input that it succeeds, or in shared memory.

Sharing is safe because memory is only ever overwritten by its sole holder.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rushlight.compiler.builder import Builder, natural_order
from rushlight.compiler.request import Request
from rushlight.compiler.terms import ASSEMBLE, GATHER, INPUT, MAP, NATIVE, REDUCE, RESULT, Term
from rushlight.graph.affine import dense
from rushlight.graph.node import PART


def house(
    builder: Builder, request: Request, terms: Sequence[Term], layouts: Sequence[Any]
) -> tuple[list[Term], dict[Term, None], dict[Term, Term]]:
    """The results, the buffers that the plan fills for them, and the input that some of those overwrite."""
    replaced = {each.output: each for each in request.replacements}
    # What succeeds an input will be overwritten in its turn, which sharing would prevent.
    claimed = {terms[line].base for line in replaced}
    lent = _lent_inputs(
        request, [terms[line] for line in request.program.outputs if line not in replaced], terms, layouts
    )
    results, outputs, in_place = [], dict[Term, None](), {}
    for line in request.program.outputs:
        term, old = terms[line], terms[replaced[line].input] if line in replaced else None
        base = term.base
        if old is None and base not in claimed and term.is_rearrangement and _can_be_output(base):
            outputs[builder.own_buffer(base, base.order, ())] = None
        elif old is not None or not _is_lendable(term) or base.attrs not in lent:
            term = builder.own_buffer(term, natural_order(term if old is None else old), outputs)
            outputs[term] = None
            if old is not None and replaced[line].in_place and old.strides == term.strides and term.size:
                in_place[term] = old
        results.append(term)
    return results, outputs, in_place


def _can_be_output(term: Term) -> bool:
    computed = term.kind in (MAP, GATHER, REDUCE, ASSEMBLE, NATIVE, RESULT)
    return computed and not term.steady and term.strides == dense(term.shape, term.order)


def _is_lendable(term: Term) -> bool:
    """A number that fills a tensor is written out, since that is how parameters and their state begin."""
    return term.base.kind is INPUT and term.base.size > 1 and min(term.strides, default=0) >= 0


def _lent_inputs(request: Request, wanted: Sequence[Term], terms: Sequence[Term], layouts: Sequence[Any]) -> set[int]:
    """The inputs in which their views among the results may stay. They keep no more memory alive than copies would."""
    overwritten = {terms[each.input].attrs for each in request.replacements}
    wanted_of, sizes = Counter[int](), {}
    for term in filter(_is_lendable, dict.fromkeys(wanted)):
        wanted_of[term.base.attrs] += term.size
        sizes[term.base.attrs] = term.base.size
    return {
        number
        for number, size in sizes.items()
        if wanted_of[number] >= size
        and number >= request.steady
        and number not in overwritten
        and PART not in layouts[number]
    }
