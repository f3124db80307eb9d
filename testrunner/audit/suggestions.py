"""Guesses a test's hardware from the words in its source. A guess never writes a label."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum

from testrunner.metadata import Hardware, Requirement
from testrunner.support.records import frozen


class Sign(Enum):
    """A hint of hardware in a test's source. The value is the audit's wording for it."""

    CUDA = "uses cuda"
    XPU = "uses xpu"
    MPS = "uses mps"
    XLA = "uses xla"
    NEEDS_CUDA = "runs only with cuda"
    NEEDS_GPUS = "counts GPUs"
    OPTIONAL = "uses a card where there is one"
    ARGUMENT = "takes a device argument"
    ANY_DEVICE = "runs on the device that it is given"
    ON_CPU = "sets its device to cpu"
    RANKS = "spawns ranks"
    SEVERAL = "uses several devices"
    FAKE_GROUP = "needs only a fake process group"


Signs = Mapping[Sign, str]  # Maps each sign to the text that shows it.

_HAS_CUDA = (
    r"(?:torch\.cuda\.is_available\(\)|\b(?:TEST|RUN|HAS)_CUD(?:A|NN)\w*|\bTEST_MULTIGPU"
    r"|has_triton\(\)|\bSM\d+OrLater|\bPLATFORM_SUPPORTS_\w+)"
)
_SKIP_IF = r"(?:skip[Ii]f|skip_but_pass_in_sandcastle_if)\(\s*"
# A device's name counts only after these: not in a comparison, nor as the subject of the test.
_AS_A_DEVICE = r"(?:(?i:device\w*|dev)\s?=\s?|\.to\(|device\(|[Mm]esh\(\s*|test\w*\((?:[^()]*, )?)"
_PATTERNS = {
    Sign.CUDA: rf"""\.cuda\(|{_AS_A_DEVICE}f?["']cuda(?::[^"']*)?["']|"""
    r"""(?<!=\s)["']nccl["']|ProcessGroupNCCL\(|"""
    r"torch\.cuda\.(?!is_available|device_count|manual_seed|_is_compiled|amp\.|empty_cache)\w+\(",
    Sign.XPU: r"""\.xpu\(|["']xpu(?::\d)?["']|torch\.xpu\.(?!is_available)\w+\(|onlyXPU""",
    Sign.MPS: r"""["']mps(?::\d)?["']|torch\.mps\.(?!is_available)\w+\(|onlyMPS""",
    Sign.XLA: r"xla_device\(|[Mm]esh\(\s*.xla.",
    Sign.NEEDS_CUDA: rf"@(?:onlyCUDA\b|requires_cuda|requires_nccl|skip_if_no_gpu|skipIfNoCuda)|"
    rf"{_SKIP_IF}not \(?{_HAS_CUDA}|skipUnless\(\s*{_HAS_CUDA}|"
    rf"if not {_HAS_CUDA}:\s+(?:return\b|raise unittest|self\.skip|pytest\.skip)",
    Sign.NEEDS_GPUS: r"skip_if_lt_x_gpu\(",
    Sign.OPTIONAL: rf"""\b(?:if|and) {_HAS_CUDA}|["']cpu["'], ["']cuda["']\s*[])]|"""
    r"""[\[(]["']cuda["'], ["']cpu["'][])]|get_all_device_types\(|"""
    r"""["']cuda(?::0)?["'] if .* else ["']cpu["']|["']cpu["'] if .* else ["']cuda""",
    Sign.ANY_DEVICE: r"self\.device_type\b|[=(]self\.device\b|\bGPU_TYPE\b|@requires_gpu|"
    r"(?<!cuda\.)(?<!xpu\.)\bcurrent_device\(\)|torch\.accelerator\.",
    Sign.RANKS: r"(?:\bmp|multiprocessing)\.(?:spawn|start_processes)\(|_spawn_processes\(",
    Sign.SEVERAL: rf"""skip_if_lt_x_gpu\((?!1\))|{_SKIP_IF}not TEST_MULTIGPU|["']cuda:1["']|"""
    rf"{_SKIP_IF}torch\.cuda\.device_count\(\) < [2-9]|deviceCountAtLeast\([2-9]",
    Sign.FAKE_GROUP: r"""FakeStore\(|backend=["']fake["']|spawn_threads_and_init_comms""",
}
_COMPILED = {sign: re.compile(pattern) for sign, pattern in _PATTERNS.items()}
_ANY_HINT = re.compile(
    "(?i)cud|gpu|device|nccl|xpu|mps|xla|spawn|start_proc|fake|triton|orlater|platform_|accelerator"
)
_COMMENTS = re.compile(r'''(?m)(?:^|\s)#\s.*$|^\s*r?"""(?s:.*?)"""''')
_HOUSEKEEPING = re.compile(
    rf"if {_HAS_CUDA}:\s+torch\.cuda\.(?:manual_seed|synchronize|empty_cache)\w*\([^()]*\)"
)
_BASES = {
    Sign.FAKE_GROUP: re.compile(r"MultiThread|DTensorOpTestBase"),
    Sign.RANKS: re.compile(
        r"MultiProc|^(?:DTensorTestBase|DTensorContinuousTestBase|FSDPTest|ShardedTensorTestBase)$"
    ),
    Sign.NEEDS_GPUS: re.compile(r"^(?:FSDPTest|ShardedTensorTestBase)"),
}
_DEVICES = {Sign.CUDA: "cuda", Sign.XPU: "xpu", Sign.MPS: "mps", Sign.XLA: "xla"}


def signs_in(text: str) -> dict[Sign, str]:
    if not _ANY_HINT.search(text):
        return {}
    text = _HOUSEKEEPING.sub("", _COMMENTS.sub("", text))
    found = {}
    for sign, pattern in _COMPILED.items():
        if match := pattern.search(text):
            found[sign] = " ".join(match[0].split())
    # Code that first checks whether CUDA is there does not need it.
    if Sign.OPTIONAL in found and Sign.NEEDS_CUDA not in found:
        found.pop(Sign.CUDA, None)
    return found


def signs_of_base(name: str) -> dict[Sign, str]:
    return {sign: name for sign, pattern in _BASES.items() if pattern.search(name)}


def signs_of_gate(condition: str) -> dict[Sign, str]:
    """The signs of code that exists, or runs, only if the condition holds."""
    if re.search(r"\bor\b|\bnot (?!IS_|TEST_WITH)", condition):
        return {}
    if re.search(_HAS_CUDA, condition):
        return {Sign.NEEDS_CUDA: f"if {condition}"}
    return {Sign.ANY_DEVICE: f"if {condition}"} if "HAS_GPU" in condition else {}


def kind_of(signs: Signs) -> Requirement:
    is_given = Sign.ARGUMENT in signs or (Sign.ANY_DEVICE in signs and Sign.ON_CPU not in signs)
    devices = [name for sign, name in _DEVICES.items() if sign in signs]
    if Sign.NEEDS_CUDA in signs or (Sign.NEEDS_GPUS in signs and not is_given):
        devices = ["cuda"]
    elif Sign.ARGUMENT in signs or len(devices) > 1:
        # A test that is given its device, or that names several, is tied to none of them.
        devices = []
        is_given = True
    if Sign.SEVERAL in signs or (Sign.RANKS in signs and Sign.FAKE_GROUP not in signs):
        kind = Hardware.MULTI_DEVICE_SPECIFIC if devices else Hardware.MULTI_DEVICE_GENERIC
        return Requirement(kind, tuple(devices))
    if devices:
        return Requirement(Hardware.DEVICE_SPECIFIC, tuple(devices))
    is_free = is_given or Sign.OPTIONAL in signs
    return Requirement(Hardware.DEVICE_GENERIC if is_free else Hardware.GENERIC)


@frozen
class Reading:
    """What a class's tests show, taken together."""

    kinds: dict[str, int]  # How many tests look like each kind, the commonest first.
    evidence: tuple[str, ...]

    @property
    def kind(self) -> str:
        return next(iter(self.kinds))

    @property
    def is_mixed(self) -> bool:
        return len(self.kinds) > 1


def read(tests: Iterable[Signs]) -> Reading:
    kinds: Counter[str] = Counter()
    shown: dict[Sign, str] = {}
    for signs in tests:
        kinds[str(kind_of(signs))] += 1
        shown = {**signs, **shown}
    evidence = tuple(f"{sign.value}: {shown[sign]}" for sign in Sign if sign in shown)
    return Reading(dict(kinds.most_common()), evidence or ("names no device",))


def contradiction(declared: Requirement, tests: Mapping[str, Signs], is_whole: bool) -> str:
    """Why the label cannot be right, or "". `is_whole`: all the class's code has been seen."""
    kinds = {name: kind_of(signs) for name, signs in tests.items()}
    for name, seen in kinds.items():
        is_wrong_device = seen.devices and (
            not declared.devices or set(seen.devices).isdisjoint(declared.devices)
        )
        # A device-generic class may keep a few tests for one device, which skip elsewhere.
        if declared.kind is not Hardware.GENERIC and Sign.NEEDS_CUDA in tests[name]:
            is_wrong_device = declared.devices and "cuda" not in declared.devices
        needs_several = seen.kind.is_multi_device and not declared.kind.is_multi_device
        takes_device = declared.kind is Hardware.GENERIC and seen.kind is not Hardware.GENERIC
        if is_wrong_device or needs_several or takes_device:
            return f"{name} looks {seen} ({'; '.join(read([tests[name]]).evidence)})"
    is_accelerated = set(declared.devices) & set(_DEVICES.values()) or declared.kind.is_multi_device
    if is_accelerated and is_whole and all(k.kind is Hardware.GENERIC for k in kinds.values()):
        return f"every test looks generic ({'; '.join(read(tests.values()).evidence)})"
    return ""
