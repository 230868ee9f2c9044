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
        term = terms[line]
        if line in replaced:
            old = terms[replaced[line].input]
            if not (_fills_output(term) and term.strides == old.strides and term.base not in outputs):
                term = builder.own_buffer(term, natural_order(old), outputs)
            buffer = builder.own_buffer(term.base, term.base.order, ())
            outputs[buffer] = None
            if replaced[line].in_place and old.strides == term.strides and term.size:
                in_place[buffer] = builder.input(old.attrs, buffer.shape, buffer.dtype, buffer.strides)
        elif _fills_output(term) and term.base not in claimed:
            outputs[builder.own_buffer(term.base, term.base.order, ())] = None
        elif not (_is_lendable(term) and term.base.attrs in lent):
            term = builder.own_buffer(term, natural_order(term), outputs)
            outputs[term] = None
        results.append(term)
    return results, outputs, in_place


def _fills_output(term: Term) -> bool:
    """Whether the term is all of one that can be stored as it is."""
    base = term.base
    computed = base.kind in (MAP, GATHER, REDUCE, ASSEMBLE, NATIVE, RESULT) and not base.steady
    return computed and base.strides == dense(base.shape, base.order) and term.is_rearrangement


def _is_lendable(term: Term) -> bool:
    return term.base.kind is INPUT and min(term.strides, default=0) >= 0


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
