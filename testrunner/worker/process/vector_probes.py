"""Has one worker of a run find out which vector instructions inductor can use, for all.

Before its first compilation for the CPU, inductor builds a library for each instruction set, and
starts a new Python that imports torch and loads it. That takes seconds, in every process.
The answers are handed over only during two imports, so no test meets an altered torch.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from io import FileIO
from os import environ
from typing import Any

from testrunner.protocol.places import INCIDENTAL_VARIABLES, Workplace
from testrunner.protocol.with_server import INDUCTOR
from testrunner.state.named.torch_compiler import changed_options
from testrunner.support.system import fcntl
from testrunner.worker.process.import_hooks import after_import, during_import

_PROBER = "torch._inductor.cpu_vec_isa"
_TEST_HELPERS = "torch.testing._internal.inductor_utils"
# Inductor's tests each have caches of their own, which say only where the libraries are built.
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_WORKS = b"+"
_FAILS = b"-"
_FAILURES_BELIEVED = 2  # A single failure may be bad luck, as when memory is short.


def share_with_test_helpers(workplace: Workplace) -> None:
    """Share the probes that PyTorch's helpers for inductor's tests make as they are imported."""
    during_import(_TEST_HELPERS, lambda: _sharing(workplace))


def share_with_first_compilation(workplace: Workplace) -> None:
    """Probe when a test imports the compiler, and so is about to use it. Call after collection."""

    def probe(_: object) -> None:
        # If there is no C++ compiler, inductor says so itself once it needs one.
        with suppress(Exception), _sharing(workplace):
            prober = sys.modules[_PROBER]
            prober.valid_vec_isa_list()
            # Each instruction set keeps its answer. The list also depends on options of the test.
            prober.valid_vec_isa_list.cache_clear()

    if "torch" in sys.modules and INDUCTOR not in sys.modules:
        after_import(INDUCTOR, probe)


@contextmanager
def _sharing(workplace: Workplace) -> Iterator[None]:
    kind: Any = find_spec(_PROBER) and import_module(_PROBER).VecISA
    if not (fcntl and hasattr(kind, "check_build")):
        yield
        return
    check_build = kind.check_build

    def check_once(instructions: object, code: str) -> bool:
        question = (type(instructions).__name__, code, _conditions())
        with FileIO(workplace.vector_probe(question), "a+") as answers:
            fcntl.flock(answers, fcntl.LOCK_EX)
            answers.seek(0)
            earlier = answers.read()
            if _WORKS in earlier:
                return True
            if earlier == _FAILS * _FAILURES_BELIEVED:
                return False
            works = bool(check_build(instructions, code))
            answers.write(_WORKS if works else _FAILS)
            return works

    kind.check_build = check_once
    try:
        yield
    finally:
        kind.check_build = check_build


def _conditions() -> list[tuple[str, object]]:
    """Return what the answer depends on. Another compiler or other flags need a new probe."""
    ignored = (*INCIDENTAL_VARIABLES, *_CACHE_VARIABLES)
    variables = [(name, value) for name, value in environ.items() if not name.startswith(ignored)]
    options = changed_options().get("torch._inductor.config", {})
    return [*sorted(variables), *((key, options[key]) for key in options if key.startswith("cpp"))]
