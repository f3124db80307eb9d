"""What a report records about how its tests were run, and how much of that is trusted again.

Reports are public artifacts, and may come from anyone's pull request. So nothing secret goes in,
and nothing that could name code to run comes out.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from testrunner.reporting.option_values import options_in
from testrunner.support.secrets import Secrets, is_a_switch, is_secret_name
from testrunner.support.wording import matches_any

_VARIABLES = (
    "PYTORCH_*", "TORCH_*", "TORCHINDUCTOR_*", "TORCHDYNAMO_*", "ATEN_*", "NCCL_*", "OMP_*",
    "MKL_*", "CUBLAS_*", "CUDNN_*", "CUDA_LAUNCH_BLOCKING", "NVIDIA_TF32_OVERRIDE", "BACKEND",
    "WORLD_SIZE", "PYTHONHASHSEED", "TEST_CONFIG", "BUILD_ENVIRONMENT", "CI", "TZ",
)  # fmt: skip
# The variables whose values are known to be settings. Any other may be a job's secret.
_SETTINGS = (
    "ATEN_CPU_CAPABILITY", "BACKEND", "BUILD_ENVIRONMENT", "CI", "CUBLAS_WORKSPACE_CONFIG",
    "MKL_CBWR", "MKL_THREADING_LAYER", "*_NUM_THREADS", "NCCL_ALGO", "NCCL_DEBUG", "NCCL_PROTO",
    "OMP_PLACES", "OMP_PROC_BIND", "OMP_SCHEDULE", "OMP_WAIT_POLICY", "PYTHONHASHSEED",
    "PYTORCH_*ALLOC_CONF", "PYTORCH_NUM_PROCESS_RETRIES", "PYTORCH_NUM_PYTEST_RERUNS",
    "PYTORCH_OPINFO_SAMPLE_INPUT_INDEX", "PYTORCH_ROCM_ARCH", "PYTORCH_TESTING_DEVICE_*_FOR",
    "PYTORCH_TEST_RANGE_END", "PYTORCH_TEST_RANGE_START", "TEST_CONFIG", "TORCH_CPP_LOG_LEVEL",
    "TORCH_CUDA_ARCH_LIST", "TORCH_DISTRIBUTED_DEBUG", "TORCH_LOGS",
    "TORCHINDUCTOR_COMPILE_THREADS", "TZ", "WORLD_SIZE",
)  # fmt: skip
_NAMES_CODE = re.compile(
    r"(?:^|[_-])(?:LD|DYLD|PATH|DIR|HOME|FILE|CMD|COMMAND|EXEC\w*|SCRIPT|SHELL|PRELOAD|LIBRARY"
    r"|PLUGINS?|CC|CXX|NVCC|COMPILER|BIN|BINARY|PYTHON(?!HASHSEED)\w*|ADDOPTS)(?:$|[_-])",
    re.IGNORECASE,
)
_PLAIN_VALUE = re.compile(r"[\w.,:;=+ -]*")
_SELECTING = ("-k", "-m", "--deselect", "--ignore", "--ignore-glob")
_UNSAFE_OPTIONS = (
    "--basetemp", "--confcutdir", "--cov*", "--debug", "--override-ini", "--pastebin", "--pdb*",
    "--px", "--pythonwarnings", "--rootdir", "--trace", "--tx", "--capture",
)  # fmt: skip
# With these, well-known plugins write reports, snapshots or recordings.
_WRITING_OPTIONS = (
    "--*-save", "--*alluredir", "--*regen*", "--*update*", "--benchmark-json", "--csv", "--html",
    "--inline-snapshot", "--json", "--json-report*", "--junit*", "--output", "--record-mode",
    "--report-log", "--store-durations", "--vcr-record",
)  # fmt: skip


def portable_variables(environment: Mapping[str, str], more: Sequence[str]) -> dict[str, str]:
    """Return the variables that `repro` may set. `more` are the project's patterns."""
    return {
        name: value
        for name, value in sorted(environment.items())
        if matches_any(name, (*_VARIABLES, *more))
        and re.fullmatch(r"\w+", name)
        and not (is_secret_name(name) or _NAMES_CODE.search(name))
        and _PLAIN_VALUE.fullmatch(value)
    }


def harmless_variables(
    portable: Mapping[str, str], more: Sequence[str], secrets: Secrets
) -> dict[str, str]:
    """Return the portable variables that a report may hold."""
    return {
        name: value
        for name, value in portable.items()
        if is_a_switch(value) or matches_any(name, (*_SETTINGS, *more))
        if secrets.mask_in_name(value) == value
    }


def trusted_arguments(args: Iterable[str]) -> tuple[list[str], list[str]]:
    """Split the arguments into those that may be passed to pytest again, and the rest."""
    trusted: list[str] = []
    others: list[str] = []
    for name, words in options_in(args):
        if _is_trusted(name, words):
            trusted += words
        else:
            others += words
    return trusted, others


def selecting_arguments(args: Iterable[str]) -> str:
    return " ".join(w for name, words in options_in(args) if name in _SELECTING for w in words)


def _is_trusted(name: str, words: list[str]) -> bool:
    values = [words[0].removeprefix(name).removeprefix("="), *words[1:]]
    value = "".join(values)
    if any(word.startswith("@") or "\0" in word for word in values):
        return False
    if name in (*_SELECTING, "-r"):
        return len([word for word in values if word]) == 1
    if name in ("-p", "-W"):
        # A plugin, or a warning category with a module, would be imported.
        return bool(re.fullmatch(r"no:[\w-]+" if name == "-p" else r"[\w: ]+", value))
    if not name.startswith("--") or name == "--":
        return name in ("-l", "-q", "-v") and not value
    # An unknown plugin may overwrite the file that its option names.
    if matches_any(name, _WRITING_OPTIONS) or any(map(os.path.isfile, values)):
        return False
    is_named_safely = not (matches_any(name, _UNSAFE_OPTIONS) or _NAMES_CODE.search(name))
    return is_named_safely and bool(_PLAIN_VALUE.fullmatch(value)) and ".py" not in value
