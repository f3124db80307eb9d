"""What tests register with torch: hooks, operators, pytree nodes and safe globals."""

import gc
import sys
from contextlib import suppress
from operator import attrgetter
from typing import Any

from testrunner.metadata import Harm
from testrunner.registration import State, Undo
from testrunner.state.owners import file_of, namespace_of
from testrunner.state.values import ABSENT, show

_MODULE_HOOKS = (
    "_global_forward_hooks", "_global_forward_pre_hooks", "_global_backward_hooks",
    "_global_backward_pre_hooks", "_global_buffer_registration_hooks",
    "_global_module_registration_hooks", "_global_parameter_registration_hooks",
    "_global_forward_hooks_always_called", "_global_forward_hooks_with_kwargs",
)  # fmt: skip
_OPTIMIZER_HOOKS = ("_global_optimizer_pre_hooks", "_global_optimizer_post_hooks")


def _hooks(kind: str, module: str, tables: tuple[str, ...], setter: str) -> State:
    def restore(owner: Any, table: str, hooks: Any) -> None:
        getattr(owner, table).clear()
        getattr(owner, table).update(() if hooks is ABSENT else hooks)

    return State(
        f"global {kind} hooks",
        # Older versions lack some of the tables.
        lambda owner: {
            table: tuple(hooks.items()) for table in tables if (hooks := vars(owner).get(table))
        },
        restore,
        "use the handle in `with`, or call self.addCleanup(handle.remove)",
        module,
        (f"{module}.{setter}",),
        undo=Undo("handle.remove"),
        entry_name=lambda table: f"{module}.{table}",
        show=lambda _, hooks: show([] if hooks is ABSENT else [hook for _, hook in hooks]),
    )


def _show_registered(_: object, value: object) -> str:
    return "not registered" if value is ABSENT else "registered"


def _name_of(entry: Any) -> str:
    entry = entry[0] if isinstance(entry, tuple) else entry
    return str(getattr(entry, "__qualname__", type(entry).__qualname__))


def _is_own_node(change: Any, circumstances: Any) -> bool:
    """torch registers classes of its own, and of other libraries, when it first meets them."""
    code = (change.key, getattr(change.after, "flatten_fn", None))
    return change.before is not ABSENT or any(map(circumstances.owners.is_own, code))


def _harm_of_a_node(change: Any) -> Harm:
    """No later test can name a class that was defined inside a function."""
    cls = change.key
    outermost = cls.__qualname__.partition(".")[0]
    is_in_module = outermost in namespace_of(sys.modules.get(cls.__module__))
    return Harm.ADDITION if is_in_module and "<locals>" not in cls.__qualname__ else Harm.NONE


def _operators(library: Any) -> dict[str, bool]:
    return dict.fromkeys(_registrations(library._defs, library._impls, library._defs), True)


def _registrations(defined: Any, kernels: Any, all_defined: Any) -> list[str]:
    """Each definition, and each kernel of an operator that was defined elsewhere."""
    added = [
        f"{key} kernel of {space}::{name}"
        for space, name, key in (kernel.split("/") for kernel in kernels)
        if f"{space}::{name}" not in all_defined
    ]
    return [*defined, *added]


def _is_not_a_library_operator(change: Any, circumstances: Any) -> bool:
    """torch registers some kernels on first use, in a `Library` that one of its modules holds."""
    if change.before is not ABSENT:
        return False
    kind = sys.modules["torch.library"].Library
    owners = circumstances.owners
    modules = (m for m in list(sys.modules.values()) if not owners.side_of(file_of(m)))
    held = (
        value for m in modules for value in list(namespace_of(m).values()) if type(value) is kind
    )
    return not any(change.key in _registrations(x._op_defs, x._op_impls, ()) for x in held)


def _restore_pytree_node(pytree: Any, cls: type, node: object) -> None:
    if node is not ABSENT:
        pytree.SUPPORTED_NODES[cls] = node
        return
    # By hand: `_deregister_pytree_node` is recent, and leaves the C++ registry as it is.
    del pytree.SUPPORTED_NODES[cls]
    if serialized := pytree.SUPPORTED_SERIALIZED_TYPES.pop(cls, None):
        pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.pop(serialized.serialized_type_name, None)
    getattr(pytree, "CONSTANT_NODES", set()).discard(cls)
    waiting = getattr(pytree, "_cxx_pytree_pending_imports", [])
    waiting[:] = [call for call in waiting if call[0][0] is not cls]
    with suppress(KeyError, ValueError):
        sys.modules["optree"].unregister_pytree_node(cls, namespace="torch")


def _restore_safe_global(serialization: Any, entry: object, was_safe: object) -> None:
    others = [other for other in serialization.get_safe_globals() if other != entry]
    serialization.clear_safe_globals()
    serialization.add_safe_globals(others if was_safe is ABSENT else [*others, entry])


def _log_settings(internal: Any) -> dict[str, object]:
    state = internal.log_state
    return {"levels": dict(state.log_qname_to_level), "artifacts": set(state.artifact_names)}


def _restore_log_settings(internal: Any, settings: dict[str, Any]) -> None:
    """The loggers themselves are restored as any other."""
    internal.log_state.log_qname_to_level = dict(settings["levels"])
    internal.log_state.artifact_names = set(settings["artifacts"])


STATES = (
    State(
        "torch._logging.set_logs()",
        _log_settings,
        _restore_log_settings,
        "call self.addCleanup(torch._logging.set_logs)",
        "torch._logging._internal",
        ("torch._logging.set_logs",),
        undo=Undo("torch._logging.set_logs"),
        harm=Harm.OUTPUT,
    ),
    _hooks("module", "torch.nn.modules.module", _MODULE_HOOKS, "register_module_*_hook"),
    _hooks("optimizer", "torch.optim.optimizer", _OPTIMIZER_HOOKS, "register_optimizer_*_hook"),
    # Removing a backward hook leaves this set, and it then forbids the other kind.
    State(
        "torch.nn.modules.module._global_is_full_backward_hook",
        attrgetter("_global_is_full_backward_hook"),
        lambda module, value: setattr(module, "_global_is_full_backward_hook", value),
        module="torch.nn.modules.module",
        ordinary=True,
    ),
    State(
        "torch.library registrations",
        _operators,
        advice="register through `with torch.library._scoped_library(...)`",
        module="torch.library",
        setters=("torch.library.define", "torch.library.impl"),
        entry_name=lambda operator: f"torch.library: {operator}",
        show=_show_registered,
        fingerprint=lambda library: (len(library._defs), len(library._impls)),
        settle=lambda _: gc.collect(),  # A library that is garbage takes its operators with it.
        words=("custom_op", "triton_op", "register_*", "impl_*"),
        harm=Harm.ADDITION,
        blames=_is_not_a_library_operator,
        suits_import=True,
    ),
    State(
        "pytree nodes",
        lambda pytree: pytree.SUPPORTED_NODES.copy(),
        _restore_pytree_node,
        "call self.addCleanup(pytree._deregister_pytree_node, cls), or register at import",
        "torch.utils._pytree",
        ("torch.utils._pytree.*register_pytree_node", "torch.export.register_dataclass"),
        words=("register_constant", "_register_namedtuple"),
        entry_name=lambda cls: f"torch.utils._pytree.SUPPORTED_NODES[{_name_of(cls)}]",
        show=_show_registered,
        undo=lambda change: Undo(f"pytree._deregister_pytree_node, {change.key.__name__}"),
        harm=_harm_of_a_node,
        blames=_is_own_node,
        suits_import=True,
    ),
    State(
        "torch.serialization safe globals",
        lambda serialization: dict.fromkeys(serialization.get_safe_globals(), True),
        _restore_safe_global,
        "use `with torch.serialization.safe_globals([...])`",
        "torch.serialization",
        ("torch.serialization.add_safe_globals", "torch.serialization.clear_safe_globals"),
        entry_name=lambda entry: f"torch.serialization safe global {_name_of(entry)}",
        harm=Harm.ADDITION,
        show=_show_registered,
    ),
)
