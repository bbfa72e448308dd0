"""A builder of C loops and vector values, and the instruction sets: those of any file in this folder."""

import importlib
import pkgutil

from edgewright.simd.isa import InstructionSet

INSTRUCTION_SETS = {
    isa.name: isa
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for isa in vars(importlib.import_module(module.name)).values()
    if isinstance(isa, InstructionSet)
}
