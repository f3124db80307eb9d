"""torch's defaults and modes."""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from operator import attrgetter, methodcaller
from typing import Any

from testrunner.registration import State, Undo
from testrunner.state.named.switches import getter_and_setter, native_switch
from testrunner.state.named.torch_compiler import FIRST_COMPILE

_TORCHS_TEST_CASE = "torch.testing._internal.common_utils"
_SMALLEST_NORMAL = sys.float_info.min
_PRIVATE_SWITCHES = (
    ("_get_autograd_fallback_mode", "_set_autograd_fallback_mode"),
    ("_is_view_replay_enabled", "_set_view_replay_enabled"),
    ("_is_grad_layout_enforcement_enabled", "_set_grad_layout_enforcement_enabled"),
    ("_warn_on_accumulate_grad_stream_mismatch", "_set_warn_on_accumulate_grad_stream_mismatch"),
    ("_only_lift_cpu_tensors", "_set_only_lift_cpu_tensors"),
    ("_get_dtensor_allow_implicit_replication", "_set_dtensor_allow_implicit_replication"),
    ("_jit_texpr_fuser_enabled", "_jit_set_texpr_fuser_enabled"),
    ("_jit_get_inline_everything_mode", "_jit_set_inline_everything_mode"),
)


def _jit_flag(flag: str) -> State:
    """A flag of TorchScript that has no getter, but whose setter returns the old value."""
    put = f"_jit_set_{flag}"

    def read(native: Any) -> bool:
        value: bool = getattr(native, put)(True)
        getattr(native, put)(value)
        return value

    name = f"torch._C.{put}"
    return State(
        f"{name}()",
        read,
        lambda native, value: getattr(native, put)(value),
        module="torch._C",
        setters=(name,),
    )


def _device_context(torch: Any) -> Any:
    """`get_default_device` can start CUDA, and writing its answer back would push a mode."""
    holder = torch._GLOBAL_DEVICE_CONTEXT
    return getattr(holder, "device_context", None)


def _function_modes(torch: Any) -> tuple[Any, ...]:
    stack = map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack()))
    return tuple(mode for mode in stack if mode is not _device_context(torch))


def _restore_function_modes(torch: Any, modes: tuple[Any, ...]) -> None:
    native = torch._C
    popped = [native._pop_torch_function_stack() for _ in range(native._len_torch_function_stack())]
    for mode in (*(mode for mode in popped if mode is _device_context(torch)), *modes):
        native._push_on_torch_function_stack(mode)


def _restore_tensor_type(native: Any, device: str) -> None:
    """Keep the default dtype, which setting a type changes, but which is a state of its own."""
    torch = sys.modules["torch"]
    dtype = native.get_default_dtype()
    types = torch if device == "cpu" else getattr(torch, device)
    native._set_default_tensor_type(types.FloatTensor)
    native._set_default_dtype(dtype)


def _dispatch_modes(native: Any) -> tuple[Any, ...]:
    return tuple(map(native._get_dispatch_stack_at, range(native._len_torch_dispatch_stack())))


def _restore_dispatch_modes(native: Any, modes: tuple[Any, ...]) -> None:
    for mode in reversed(_dispatch_modes(native)):
        if mode not in modes:
            mode.__exit__(None, None, None)  # A bare pop would leave its Python flags set.
    for mode in modes[native._len_torch_dispatch_stack() :]:
        mode.__enter__()


@cache
def _autocast_devices(native: Any) -> tuple[str, ...]:
    return tuple(getattr(native, "_autocast_supported_devices", lambda: ("cpu", "cuda"))())


def _autocast(what: str, get: str, put: str) -> State:
    def restore(native: Any, device: str, value: object) -> None:
        getattr(native, put)(device, value)
        native.clear_autocast_cache()

    return State(
        f"autocast {what}",
        lambda native: {d: getattr(native, get)(d) for d in _autocast_devices(native)},
        restore,
        "use `with torch.autocast(device)`",
        "torch._C",
        (f"torch.{put}", f"torch.set_autocast_*_{what}"),
        entry_name=lambda device: f"torch.{get}({device!r})",
    )


def _autocast_depth(native: Any) -> int:
    native.autocast_increment_nesting()
    return int(native.autocast_decrement_nesting())


def _restore_autocast_depth(native: Any, depth: int) -> None:
    now = _autocast_depth(native)
    for _ in range(now, depth):
        native.autocast_increment_nesting()
    for _ in range(depth, now):
        native.autocast_decrement_nesting()
    native.clear_autocast_cache()


def _anomaly_mode(native: Any) -> bool | str:
    if not native.is_anomaly_enabled():
        return False
    return True if native.is_anomaly_check_nan_enabled() else "without the NaN check"


def _transform_depth(native: Any) -> object:
    top = native._functorch.peek_interpreter_stack()
    return top.level() if hasattr(top, "level") else 0


def _leave_dual_levels(forward_ad: Any, level: int) -> None:
    for _ in range(forward_ad._current_level - level):
        forward_ad.exit_dual_level()


def _saved_tensor_hooks(native: Any) -> object:
    return native._autograd._top_saved_tensors_default_hooks(True)


def _restore_saved_tensor_hooks(native: Any, top: Any) -> None:
    """Pop down to these hooks. If they are not on the stack, push them onto all that was there."""
    popped: list[Any] = []
    while (hooks := _saved_tensor_hooks(native)) not in (None, top):
        popped.append(hooks)
        native._autograd._pop_saved_tensors_default_hooks()
    if hooks != top:
        for pack, unpack in (*reversed(popped), top):
            native._autograd._push_saved_tensors_default_hooks(pack, unpack)


def _dispatch_key_bits(native: Any) -> object:
    sets = (native._dispatch_tls_local_include_set(), native._dispatch_tls_local_exclude_set())
    return [keys.raw_repr() if hasattr(keys, "raw_repr") else repr(keys) for keys in sets]


def _restore_process_group(c10d: Any, existed: bool) -> None:
    if not existed and c10d.GroupMember.WORLD is not None:
        c10d.destroy_process_group()


def _restore_determinism(native: Any, mode: dict[str, bool]) -> None:
    native._set_deterministic_algorithms(mode["enabled"], warn_only=mode["warn_only"])
    # The public setter writes this too, and may have imported it just to do so.
    with suppress(KeyError, AttributeError):
        config: Any = sys.modules["torch._inductor.config"]
        if config.deterministic != mode["enabled"]:
            config.deterministic = mode["enabled"]


STATES = (
    State(
        "torch.is_inference_mode_enabled()",
        methodcaller("is_inference_mode_enabled"),
        advice="use `with torch.inference_mode()`",
        module="torch._C",
        poisonous=True,
    ),
    State(
        "torch dispatch mode stack",
        _dispatch_modes,
        _restore_dispatch_modes,
        "enter the mode with `with`",
        "torch._C",
        poisonous=True,
    ),
    State(
        "torch function mode stack",
        _function_modes,
        _restore_function_modes,
        "enter the mode with `with`",
        "torch",
        poisonous=True,
    ),
    native_switch(
        "torch function state",
        "_get_torch_function_state",
        "_set_torch_function_state",
        advice="use the guard in `with`",
        poisonous=True,
    ),
    State(
        "torch.get_default_device()",
        lambda torch: getattr(_device_context(torch), "device", None),
        lambda torch, device: torch.set_default_device(device),
        "use `with torch.device(...)`",
        "torch",
        ("torch.set_default_device",),
        undo=Undo("torch.set_default_device, None"),
    ),
    State(
        "torch default tensor type",
        methodcaller("_get_default_device"),
        _restore_tensor_type,
        "use `with torch.device(...)`",
        "torch._C",
    ),
    native_switch(
        "torch.get_default_dtype()",
        "get_default_dtype",
        "_set_default_dtype",
        "torch.set_default_dtype",
        "torch.set_default_tensor_type",
        advice="pass dtype=, or first call self.addCleanup(torch.set_default_dtype, "
        "torch.get_default_dtype())",
    ),
    native_switch(
        "torch.is_grad_enabled()",
        "is_grad_enabled",
        "_set_grad_enabled",
        "torch.set_grad_enabled",
        "torch.autograd.set_grad_enabled",
        "torch._C._set_grad_enabled",
        advice="use `with torch.no_grad()`, or `with torch.set_grad_enabled(...)`",
    ),
    native_switch(
        "forward-mode grad enabled",
        "_is_fwd_grad_enabled",
        "_set_fwd_grad_enabled",
        "torch._C._set_fwd_grad_enabled",
        advice="use `with forward_ad._set_fwd_grad_enabled(...)`",
    ),
    State(
        "torch.autograd.forward_ad dual level",
        attrgetter("_current_level"),
        _leave_dual_levels,
        "use `with forward_ad.dual_level()`",
        "torch.autograd.forward_ad",
        ("torch.autograd.forward_ad.*_dual_level",),
    ),
    State(
        "torch.is_anomaly_enabled()",
        _anomaly_mode,
        lambda native, mode: native.set_anomaly_enabled(bool(mode), not isinstance(mode, str)),
        "use `with torch.autograd.set_detect_anomaly(True)`",
        "torch._C",
        ("torch.autograd.set_detect_anomaly", "torch.set_anomaly_enabled"),
    ),
    native_switch(
        "autograd multithreading",
        "_is_multithreading_enabled",
        "_set_multithreading_enabled",
        "torch.autograd.set_multithreading_enabled",
        advice="use `with torch.autograd.set_multithreading_enabled(...)`",
    ),
    State(
        "saved tensor hooks",
        _saved_tensor_hooks,
        _restore_saved_tensor_hooks,
        "use `with torch.autograd.graph.saved_tensors_hooks(...)`",
        "torch._C",
    ),
    State(
        "torch.are_deterministic_algorithms_enabled()",
        lambda native: {
            "enabled": native._get_deterministic_algorithms(),
            "warn_only": native._get_deterministic_algorithms_warn_only(),
        },
        _restore_determinism,
        "first call self.addCleanup(torch.use_deterministic_algorithms, "
        "torch.are_deterministic_algorithms_enabled())",
        "torch._C",
        ("torch.use_deterministic_algorithms", "torch.set_deterministic_debug_mode"),
        undo=Undo(
            "torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled()"
        ),
        show=lambda _, mode: f"{mode['enabled']}{', warn only' if mode['warn_only'] else ''}",
    ),
    native_switch(
        "torch.utils.deterministic.fill_uninitialized_memory",
        "_get_deterministic_fill_uninitialized_memory",
        "_set_deterministic_fill_uninitialized_memory",
        "torch.utils.deterministic.fill_uninitialized_memory",
    ),
    native_switch(
        "torch.get_num_threads()", "get_num_threads", "set_num_threads", "torch.set_num_threads"
    ),
    State(
        "torch.get_num_interop_threads()",
        methodcaller("get_num_interop_threads"),
        advice="it can be set only once, so do that in a subprocess",
        module="torch._C",
        setters=("torch.set_num_interop_threads",),
    ),
    State(
        "torch.set_flush_denormal()",
        lambda _: _SMALLEST_NORMAL / 2 == 0,
        lambda native, flushes: native.set_flush_denormal(flushes),
        "call self.addCleanup(torch.set_flush_denormal, False)",
        "torch._C",
        ("torch.set_flush_denormal",),
        undo=Undo("torch.set_flush_denormal, False"),
    ),
    _autocast("enabled", "is_autocast_enabled", "set_autocast_enabled"),
    _autocast("dtype", "get_autocast_dtype", "set_autocast_dtype"),
    native_switch(
        "torch.is_autocast_cache_enabled()",
        "is_autocast_cache_enabled",
        "set_autocast_cache_enabled",
        "torch.set_autocast_cache_enabled",
        advice="use `with torch.autocast(device, cache_enabled=...)`",
    ),
    State(
        "autocast nesting depth",
        _autocast_depth,
        _restore_autocast_depth,
        "use `with torch.autocast(device)`",
        "torch._C",
    ),
    State(
        "torch print options",
        lambda printing: vars(printing.PRINT_OPTS).copy(),
        lambda printing, options: setattr(printing.PRINT_OPTS, "__dict__", dict(options)),
        "use `with torch._tensor_str.printoptions(...)`",
        "torch._tensor_str",
        ("torch.set_printoptions",),
    ),
    native_switch(
        "torch.is_warn_always_enabled()",
        "_get_warnAlways",
        "_set_warnAlways",
        "torch.set_warn_always",
    ),
    State(
        "torch.distributions.Distribution._validate_args",
        attrgetter("Distribution._validate_args"),
        lambda module, value: module.Distribution.set_default_validate_args(value),
        "pass validate_args= to the distribution",
        "torch.distributions.distribution",
        ("torch.distributions.*.set_default_validate_args",),
        blames=lambda _, circumstances: not circumstances.has_changed(FIRST_COMPILE),
    ),
    native_switch(
        "torch.sparse.check_sparse_tensor_invariants",
        "_check_sparse_tensor_invariants",
        "_set_check_sparse_tensor_invariants",
        "torch.sparse.check_sparse_tensor_invariants.*able",
        advice="use `with torch.sparse.check_sparse_tensor_invariants()`",
        # torch's `setUp` turns it on, and no `tearDown` follows if the test is then skipped.
        blames=lambda change, circumstances: (
            not (change.after and _TORCHS_TEST_CASE in circumstances.bases)
        ),
    ),
    *(
        getter_and_setter(
            "torch.__future__", f"get_{name}_on_conversion", f"set_{name}_on_conversion"
        )
        for name in ("overwrite_module_params", "swap_module_params")
    ),
    *(
        # Later versions keep these in `torch.utils.serialization.config`.
        replace(
            getter_and_setter("torch.serialization", f"get_{name}", f"set_{name}"),
            read=attrgetter(held),
        )
        for name, held in (
            ("default_load_endianness", "_default_load_endian"),
            ("crc32_options", "_compute_crc32"),
            ("default_mmap_options", "_default_mmap_options"),
        )
    ),
    getter_and_setter("torch.multiprocessing", "get_sharing_strategy", "set_sharing_strategy"),
    native_switch(
        "graph executor optimisation",
        "_get_graph_executor_optimize",
        "_set_graph_executor_optimize",
        "torch._C._set_graph_executor_optimize",
        advice="use `with torch.jit.optimized_execution(...)`",
    ),
    *(
        native_switch(f"torch._C.{get}()", get, put, f"torch._C.{put}")
        for get, put in _PRIVATE_SWITCHES
    ),
    *map(_jit_flag, ("profiling_executor", "profiling_mode", "autocast_mode")),
    State(
        "torch.distributed default process group",
        lambda c10d: c10d.GroupMember.WORLD is not None,
        _restore_process_group,
        "call self.addCleanup(dist.destroy_process_group) after init_process_group",
        "torch.distributed.distributed_c10d",
        ("torch.distributed.init_process_group", "torch.distributed.destroy_process_group"),
        poisonous=True,
        show=lambda _, exists: "initialised" if exists else "none",
    ),
    State(
        "functorch transform stack",
        _transform_depth,
        advice="leave each transform that the test enters",
        module="torch._C",
        poisonous=True,
    ),
    State(
        "thread-local dispatch keys",
        lambda native: (
            repr(native._dispatch_tls_local_include_set()),
            repr(native._dispatch_tls_local_exclude_set()),
        ),
        advice="use the dispatch guard in `with`",
        module="torch._C",
        poisonous=True,
        is_symptom=True,
        fingerprint=_dispatch_key_bits,
    ),
)
