"""From a request to something that can run."""

from __future__ import annotations

import gc

from rushlight.backends.cpu.contraction import RULES as CONTRACTIONS
from rushlight.backends.cpu.convolution import RULES as CONVOLUTIONS
from rushlight.backends.cpu.executable import Executable
from rushlight.backends.cpu.input_gradient import RULES as INPUT_GRADIENTS
from rushlight.backends.cpu.ordering import RULES as ORDERS
from rushlight.backends.cpu.running import RULES as RUNNING
from rushlight.backends.cpu.target import Target
from rushlight.compiler import offsets
from rushlight.compiler.plan import make_plan
from rushlight.compiler.request import Request

RULES = CONTRACTIONS | CONVOLUTIONS | INPUT_GRADIENTS | ORDERS | RUNNING | offsets.RULES
generalise = offsets.Generaliser()


def build(request: Request, target: Target, winograd: bool = True) -> Executable:
    collecting = gc.isenabled()
    gc.disable()  # planning makes many objects and frees few, so collections would only walk them over and over
    try:
        return Executable(make_plan(request, target.machine._replace(winograd=winograd), RULES), target)
    finally:
        if collecting:
            gc.enable()
