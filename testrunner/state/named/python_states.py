"""The global state of Python, its standard library and NumPy."""

import _signal  # type: ignore[import-not-found]
import gc
import os
import re
import signal
import sys
import tempfile
from dataclasses import replace
from operator import attrgetter
from os import close, dup, getcwd, umask
from typing import Any

from testrunner.registration import PATCH_ADVICE, State, Undo
from testrunner.state.named.switches import getter_and_setter
from testrunner.state.named.torch_compiler import has_compiled
from testrunner.state.threads import other_threads
from testrunner.state.values import ABSENT, lacking, show

_SWITCH = re.compile(r"-?\d{0,5}|true|false|yes|no|on|off", re.IGNORECASE)
# pytest sets the first, and torch the others when it first needs them.
_MANAGED_VARIABLES = {
    "PYTEST_CURRENT_TEST", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_MODULE_LOADING",
    "TRITON_PTXAS_PATH", "TRITON_LIBDEVICE_PATH", "_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR",
}  # fmt: skip
_ENVIRON: Any = os.environ
_TEST_VARIABLE = _ENVIRON.encodekey("PYTEST_CURRENT_TEST")
_UNCATCHABLE = [getattr(signal, name, None) for name in ("SIGKILL", "SIGSTOP")]
_SIGNALS = sorted(int(n) for n in signal.valid_signals() if n < 32 and n not in _UNCATCHABLE)
_SECONDS_IN_A_DAY = 24 * 60 * 60


def _is_not_the_compilers_limit(change: Any, circumstances: Any) -> bool:
    """dynamo and inductor raise the recursion limit for themselves, inductor to 2000."""
    if change.after < change.before:
        return True
    is_inductors = change.after == 2000 and "torch._inductor.compile_fx" in sys.modules
    return not (is_inductors or has_compiled(circumstances))


def _attribute_state(path: str, advice: str, **details: Any) -> State:
    module, _, name = path.rpartition(".")
    return State(
        path,
        attrgetter(name),
        lambda owner, value: setattr(owner, name, value),
        advice,
        module,
        (path,),
        undo=Undo.of_attribute(module, name),
        **details,
    )


def _sys_list_state(path: str, **details: Any) -> State:
    name = path.removeprefix("sys.")
    return State(
        path,
        lambda sys: tuple(getattr(sys, name)),
        lambda sys, value: getattr(sys, name).__setitem__(slice(None), value),
        f"use `with mock.patch.object(sys, {name!r}, [...])`, or pytest's monkeypatch",
        undo=Undo.of_attribute("sys", name, "[:]"),
        **{"setters": (path,), "accumulates": True, **details},
    )


def _numpy_options(get: str, put: str, manager: str) -> State:
    return replace(
        getter_and_setter("numpy", get, put, advice=f"use `with np.{manager}(...)`"),
        undo=None,
        restore=lambda numpy, options: getattr(numpy, put)(**options),
        has_plain_words=True,
    )


def _environment_fingerprint(_: object) -> object:
    data = _ENVIRON._data.copy()
    data.pop(_TEST_VARIABLE, None)
    return data


def _restore_variable(_: object, name: str, value: str) -> None:
    if value is ABSENT:
        del _ENVIRON[name]
    else:
        _ENVIRON[name] = value


def _show_variable(name: str, value: str) -> str:
    if value is ABSENT:
        return "(unset)"
    return show(value, has_plain_words=bool(_SWITCH.fullmatch(value)))


def _working_directory(_: object) -> str:
    try:
        return getcwd()
    except OSError:
        return "(deleted)"


def _umask(_: object) -> int | None:
    # It can only be read by setting it, which another thread would notice.
    if other_threads():
        raise RuntimeError("other threads are running")
    mask = umask(0o077)
    umask(mask)
    return mask


def _first_free_descriptor(_: object) -> int:
    """This moves when a descriptor is left open, and is far cheaper to get than a list of them."""
    descriptor = dup(2)
    close(descriptor)
    return descriptor


def _patch_name(patch: Any) -> str:
    target = getattr(patch, "target", None)
    if target is None:
        return "mock.patch.dict, never stopped"
    owner = target if hasattr(target, "__name__") else type(target)
    return f"mock.patch of {owner.__name__}.{patch.attribute}"


def _is_own_value(change: Any, circumstances: Any) -> bool:
    return bool(circumstances.owners.is_own(change.after))


def _is_not_a_library_hook(change: Any, circumstances: Any) -> bool:
    added = lacking(change.after, change.before)
    return not added or any(map(circumstances.owners.is_own, added))


def _is_usual_place(directory: str) -> bool:
    candidates: list[str] = tempfile._candidate_tempdir_list()  # type: ignore[attr-defined]
    return directory == next(map(os.path.abspath, filter(os.path.isdir, candidates)))


def _has_chosen_start_method(change: Any, circumstances: Any) -> bool:
    """The first process fixes the default, and torch's classes that spawn ranks set their own."""
    if "torch.testing._internal.common_distributed" in circumstances.bases:
        return bool(change.after != "spawn")
    return change.before is not None or change.after != _usual_start()


def _usual_start() -> str:
    return str(sys.modules["multiprocessing.context"]._default_context._default_context._name)


def _decimal_context(decimal: Any) -> dict[str, object]:
    context = decimal.getcontext()
    fields = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
    return {**{name: getattr(context, name) for name in fields}, "traps": context.traps.copy()}


def _restore_decimal_context(decimal: Any, fields: dict[str, object]) -> None:
    for name, value in fields.items():
        setattr(decimal.getcontext(), name, value)


def _restore_timer(_: object, is_pending: bool) -> None:
    """A timer is brought back to be seen by a wider tear-down, and not to go off."""
    _signal.setitimer(_signal.ITIMER_REAL, _SECONDS_IN_A_DAY if is_pending else 0)


def _event_loop(events: Any) -> tuple[object, bool]:
    local = getattr(getattr(events, "_event_loop_policy", None), "_local", None)
    return getattr(local, "_loop", None), getattr(local, "_set_called", False)


def _restore_event_loop(events: Any, value: tuple[object, bool]) -> None:
    local = events._event_loop_policy._local
    local._loop, local._set_called = value


# This is restored first, since a patch may stand in for what other readers and restorers call.
STARTED_PATCHES = State(
    "mock.patch",
    lambda mock: dict.fromkeys(reversed(mock._patch._active_patches), True),
    lambda mock, patch, value: patch.stop() if value is ABSENT else patch.start(),
    "use the patch in `with`, or call self.addCleanup(patcher.stop) after start()",
    "unittest.mock",
    words=("start",),
    undo=Undo("mock.patch.stopall"),
    entry_name=_patch_name,
    show=lambda _, value: "stopped" if value is ABSENT else "started",
    blames=lambda change, _: change.before is ABSENT,
)

STATES = (
    State(
        "os.environ",
        lambda _: {k: v for k, v in _ENVIRON.items() if k != "PYTEST_CURRENT_TEST"},
        _restore_variable,
        "use `with mock.patch.dict(os.environ, ...)`, or monkeypatch.setenv",
        setters=("os.environ", "os.putenv", "os.unsetenv"),
        entry_name=lambda name: f"os.environ[{name!r}]",
        undo=lambda change: Undo.of_entry("os.environ", change.key, change.before is not ABSENT),
        show=_show_variable,
        fingerprint=_environment_fingerprint,
        blames=lambda change, _: change.key not in _MANAGED_VARIABLES,
    ),
    State(
        "os.getcwd() (working directory)",
        _working_directory,
        lambda _, path: os.chdir(path),
        "use contextlib.chdir, or monkeypatch.chdir",
        setters=("os.chdir",),
        undo=Undo("os.chdir, os.getcwd()", "monkeypatch.chdir('.')"),
        has_plain_words=True,
        poisonous=True,
    ),
    State(
        "os.umask()",
        _umask,
        lambda _, mask: umask(mask),
        setters=("os.umask",),
        show=lambda _, mask: oct(mask),
    ),
    _sys_list_state("sys.path", setters=("sys.path", "site.addsitedir")),
    _sys_list_state("sys.argv"),
    _sys_list_state("sys.meta_path", blames=_is_not_a_library_hook),
    _sys_list_state("sys.path_hooks", blames=_is_not_a_library_hook),
    _attribute_state("sys.excepthook", PATCH_ADVICE, blames=_is_own_value),
    getter_and_setter(
        "sys",
        "getrecursionlimit",
        "setrecursionlimit",
        blames=_is_not_the_compilers_limit,
    ),
    State(
        "sys.getswitchinterval()",
        lambda sys: round(sys.getswitchinterval(), 6),
        lambda sys, seconds: sys.setswitchinterval(seconds + 1e-7),  # It rounds down.
        setters=("sys.setswitchinterval",),
    ),
    # Debuggers, coverage and profilers install these, and are not the test's to answer for.
    getter_and_setter("sys", "gettrace", "settrace", blames=_is_own_value),
    getter_and_setter("sys", "getprofile", "setprofile", blames=_is_own_value),
    State(
        "gc.isenabled()",
        lambda _: gc.isenabled(),
        lambda _, enabled: gc.enable() if enabled else gc.disable(),
        setters=("gc.disable", "gc.enable"),
    ),
    State(
        "gc.get_threshold()",
        lambda _: gc.get_threshold(),
        lambda _, thresholds: gc.set_threshold(*thresholds),
        setters=("gc.set_threshold",),
    ),
    _attribute_state(
        "tempfile.tempdir",
        PATCH_ADVICE,
        # The first temporary file fills it in.
        blames=lambda change, _: change.before is not None or not _is_usual_place(change.after),
    ),
    State(
        "locale.setlocale(LC_ALL)",
        lambda locale: locale.setlocale(locale.LC_ALL),
        lambda locale, name: locale.setlocale(locale.LC_ALL, name),
        module="_locale",
        setters=("locale.setlocale",),
        has_plain_words=True,
    ),
    State(
        "decimal.getcontext()",
        _decimal_context,
        _restore_decimal_context,
        "use `with decimal.localcontext()`",
        "decimal",
        ("decimal.setcontext", "decimal.getcontext().*"),
        has_plain_words=True,
    ),
    replace(
        getter_and_setter("socket", "getdefaulttimeout", "setdefaulttimeout"), module="_socket"
    ),
    State(
        "multiprocessing start method",
        lambda context: getattr(context._default_context._actual_context, "_name", None),
        lambda context, name: context._default_context.set_start_method(name, force=True),
        "use multiprocessing.get_context(method)",
        "multiprocessing.context",
        ("multiprocessing.set_start_method", "torch.multiprocessing.set_start_method"),
        blames=_has_chosen_start_method,
        has_plain_words=True,
    ),
    # The timer is restored before the handlers, or it would go off without its own.
    State(
        "signal.alarm() (a pending timer)",
        lambda _: hasattr(_signal, "getitimer") and _signal.getitimer(_signal.ITIMER_REAL)[0] > 0,
        _restore_timer,
        "call signal.alarm(0) in a finally block",
        show=lambda _, is_pending: "pending" if is_pending else "none",
        blames=lambda change, _: change.after,
    ),
    State(
        "time.tzname (the time zone)",
        attrgetter("tzname", "timezone", "altzone"),
        lambda time, _: time.tzset(),  # That reads TZ, which is restored before this.
        "call time.tzset() again once TZ has its old value",
        "time",
        has_plain_words=True,
    ),
    State(
        "asyncio.get_event_loop() (the event loop)",
        _event_loop,
        _restore_event_loop,
        "have the later test use asyncio.run, or set a loop of its own",
        "asyncio.events",
        show=lambda _, value: show(value[0]) if value[1] else "not yet set",
        # Every asyncio.run moves it, and plugins manage it.
        blames=lambda change, _: False,
    ),
    State(
        "signal handlers",
        lambda _: dict(zip(_SIGNALS, map(_signal.getsignal, _SIGNALS), strict=True)),
        lambda _, number, handler: _signal.signal(number, handler),
        setters=("signal.signal",),
        entry_name=lambda number: f"signal.getsignal({signal.Signals(number).name})",
        show=lambda _, handler: {0: "SIG_DFL", 1: "SIG_IGN"}.get(handler) or show(handler),
        # A library installs its handler once, as DataLoader does.
        blames=lambda change, circumstances: (
            _is_own_value(change, circumstances) or not callable(change.after)
        ),
    ),
    # pytest itself puts the filters back after each test.
    State(
        "warnings.filters",
        lambda warnings: tuple(warnings.filters),
        advice="use `with warnings.catch_warnings()`",
        module="warnings",
        setters=("warnings.simplefilter", "warnings.filterwarnings", "warnings.resetwarnings"),
        ordinary=True,
    ),
    _numpy_options("geterr", "seterr", "errstate"),
    _numpy_options("get_printoptions", "set_printoptions", "printoptions"),
    # Libraries keep files open, and the collector closes others when it pleases.
    State("open file descriptors", _first_free_descriptor, ordinary=True),
)
