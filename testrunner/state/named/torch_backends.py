"""The switches under `torch.backends`, and the precision of float32."""

from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

from testrunner.registration import DEFAULT_ADVICE, State
from testrunner.state.named.switches import getter_and_setter, native_switch

# Parents come before their children, which report the parent's value while they are "none".
_PRECISION_FIELDS = (
    ("generic", "all"), ("cuda", "all"), ("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn"),
    ("mkldnn", "all"), ("mkldnn", "matmul"), ("mkldnn", "conv"), ("mkldnn", "rnn"),
)  # fmt: skip
_OLD_PRECISION = {"matmul": "float32_matmul_precision", "cudnn.allow_tf32": "cudnn_allow_tf32"}


def _backend(flag: str, native: str, advice: str = DEFAULT_ADVICE) -> State:
    name = f"torch.backends.{flag}"
    return native_switch(name, f"_get_{native}", f"_set_{native}", name, advice=advice)


def _reduction(dtype: str) -> State:
    flag = f"allow_{dtype}_reduced_precision_reduction"
    name = f"torch.backends.cuda.matmul.{flag}"

    def restore(native: Any, value: Any) -> None:
        # It is a pair in recent versions.
        getattr(native, f"_set_cublas_{flag}")(*(value if isinstance(value, tuple) else [value]))

    read = methodcaller(f"_get_cublas_{flag}")
    return State(name, read, restore, module="torch._C", setters=(name,))


def _attention_kernel(kernel: str) -> State:
    return native_switch(
        f"torch.backends.cuda.{kernel}_sdp_enabled()",
        f"_get_{kernel}_sdp_enabled",
        f"_set_sdp_use_{kernel}",
        f"torch.backends.cuda.enable_{kernel}_sdp",
        advice="use `with torch.nn.attention.sdpa_kernel(...)`",
    )


def _preferred_library(kind: str) -> State:
    def read(torch: Any) -> object:
        if torch.version.hip and not torch.cuda.is_initialized():
            raise RuntimeError("on ROCm, asking would start the device")
        return getattr(torch._C, f"_get_{kind}_preferred_backend")()

    name = f"torch.backends.cuda.preferred_{kind}_library"
    return State(
        f"{name}()",
        read,
        lambda torch, value: getattr(torch._C, f"_set_{kind}_preferred_backend")(value),
        module="torch",
        setters=(name,),
    )


def _assign(option: str, module: Any, value: object) -> None:
    """An assignment hides the value of the module behind this wrapper, which `set_flags` sets."""
    vars(module).pop(option, None)
    setattr(module.m, option, value)


def _precision(native: Any) -> dict[str, object]:
    fields: dict[str, object] = {}
    for name, flag in _OLD_PRECISION.items():
        try:
            fields[name] = getattr(native, f"_get_{flag}")()
        except RuntimeError:
            fields[name] = "mixed"  # The old getters raise once the two APIs disagree.
    if get := getattr(native, "_get_fp32_precision_getter", None):
        fields.update({f"{backend}.{op}": get(backend, op) for backend, op in _PRECISION_FIELDS})
    return fields


def _restore_precision(native: Any, fields: dict[str, object]) -> None:
    for name, flag in _OLD_PRECISION.items():
        if fields[name] not in ("mixed", _precision(native)[name]):
            getattr(native, f"_set_{flag}")(fields[name])
    for backend, op in _PRECISION_FIELDS:
        if wanted := fields.get(f"{backend}.{op}"):
            for value in ("none", wanted):
                if native._get_fp32_precision_getter(backend, op) != wanted:
                    native._set_fp32_precision_setter(backend, op, value)


def _same_precision(change: Any) -> bool:
    """Writing back the default through the old API turns "none" into its synonym."""
    before, after = (
        {name: "ieee" if value == "none" else value for name, value in side.items()}
        for side in (change.before, change.after)
    )
    return before == after


STATES = (
    State(
        "torch float32 matmul precision (tf32)",
        _precision,
        _restore_precision,
        module="torch._C",
        setters=(
            "torch.set_float32_matmul_precision",
            "torch.backends.*.allow_tf32",
            "torch.backends.*fp32_precision",
        ),
        blames=lambda change, _: not _same_precision(change),
    ),
    *(
        _backend(f"{library}.{flag}", f"{library}_{flag}", f"use torch.backends.{library}.flags")
        for library, flags in (
            ("cudnn", ("enabled", "benchmark", "deterministic")),
            ("mkldnn", ("enabled", "deterministic")),
        )
        for flag in flags
    ),
    *map(_reduction, ("fp16", "bf16")),
    *map(_attention_kernel, ("flash", "mem_efficient", "math", "cudnn", "overrideable", "fa3")),
    _backend("cuda.matmul.allow_fp16_accumulation", "cublas_allow_fp16_accumulation"),
    _backend("cudnn.depthwise_kernel", "cudnn_depthwise_kernel"),
    _backend("miopen.immediate", "miopen_immediate"),
    native_switch(
        "torch.backends.cudnn.benchmark_limit",
        "_cuda_get_cudnn_benchmark_limit",
        "_cuda_set_cudnn_benchmark_limit",
        "torch.backends.cudnn.benchmark_limit",
    ),
    native_switch(
        "torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()",
        "_get_math_sdp_allow_fp16_bf16_reduction",
        "_set_math_sdp_allow_fp16_bf16_reduction",
        "torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp",
    ),
    *(
        native_switch(
            f"torch._C._get_{flag}()", f"_get_{flag}", f"_set_{flag}", f"torch._C._set_{flag}"
        )
        for flag in (
            "sdp_priority_order",
            "nnpack_enabled",
            "cublaslt_prefer_grouped_gemm",
            "sm_carveout_experimental",
        )
    ),
    *(
        State(
            f"torch.backends.opt_einsum.{option}",
            attrgetter(option),
            partial(_assign, option),
            "use torch.backends.opt_einsum.flags",
            "torch.backends.opt_einsum",
            (f"torch.backends.opt_einsum.{option}",),
        )
        for option in ("enabled", "strategy")
    ),
    getter_and_setter("torch.backends.mha", "get_fastpath_enabled", "set_fastpath_enabled"),
    native_switch(
        "torch.backends.quantized.engine",
        "_get_qengine",
        "_set_qengine",
        "torch.backends.quantized.engine",
    ),
    *map(_preferred_library, ("linalg", "blas")),
)
