"""One small kernel for each form of the instructions that move matrices, pixels and tiles.

The GPU's answers are kept as digests in recorded.json, so the kernels are made anew in each test.
"""

import functools
import hashlib

from ptxsplice import session
from ptxsplice.source import Fault
from tests.emulator.generators import image_forms, matrix_forms, tma_forms


def digest(outputs):
    data = b"".join(outputs[name].tobytes() for name in sorted(outputs))
    return hashlib.sha256(data).hexdigest()[:16]


def answer(plan, **options):
    """What is recorded of a form: the digest of its outputs, or that it stops at a fault."""
    try:
        return digest(session.run(plan, **options).outputs)
    except Fault:
        return "fault"


def _label(builder, *arguments):
    return " ".join([builder.__name__, *map(_words, arguments)]).replace(", ", ",")


def _words(argument):
    nested = isinstance(argument, (tuple, list))
    return " ".join(map(_words, argument)) if nested else str(argument)


FORMS = {
    _label(*form): functools.partial(*form)
    for form in (*matrix_forms.forms(), *image_forms.forms(), *tma_forms.forms())
}
