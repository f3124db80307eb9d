"""The options that only `run_test.py` has. They exist in a PyTorch checkout alone."""

from collections.abc import Mapping
from dataclasses import replace

from testrunner.support.records import frozen

# These three map an option to its group in `CheckoutLists`.
NARROWING = {
    "--jit": "jit",
    "--distributed-tests": "distributed",
    "--core": "core",
    "--functorch": "functorch",
    "--cpp": "cpp",
    "--onnx": "onnx",
    "--einops": "einops",
    "--include-cpython-tests": "cpython",
    "--include-dynamo-core-tests": "dynamo",
    "--include-inductor-core-tests": "inductor",
}
REPLACING = {"--mps": "mps", "--openreg": "openreg"}
EXCLUDING = {
    "--exclude-jit-executor": "jit_executor",
    "--exclude-distributed-tests": "distributed",
    "--exclude-inductor-tests": "inductor",
    "--exclude-torch-export-tests": "export",
    "--exclude-aot-dispatch-tests": "aot_dispatch",
    "--exclude-quantization-tests": "quantization",
}
JOB_OPTIONS = ("--dynamo", "--inductor", "--no-translation-validation")
CLASSIFICATIONS = ("GENERIC", "ACCELERATOR", "CPU", "CUDA", "MPS", "XPU")


@frozen
class UpstreamOptions:
    switches: frozenset[str] = frozenset()  # The given options that take no value.
    hw_classification: tuple[str, ...] = ()
    multigpu_filter: str | None = None
    multigpu_min_gpus: int = 0
    pytest_xdist_workers: int = 0
    dist: str | None = None
    xdoctest_command: str | None = None
    showlocals: bool | None = None
    # For these three, an empty path is the usual one.
    import_slow_tests: str | None = None
    import_disabled_tests: str | None = None
    save_xml: str | None = None
    save_torchci_reports: str | None = None

    def __contains__(self, switch: str) -> bool:
        return switch in self.switches

    def with_defaults(self, defaults: Mapping[str, bool]) -> "UpstreamOptions":
        return replace(self, switches=self.switches.union(s for s in defaults if defaults[s]))

    def for_the_script(self) -> list[tuple[str, ...]]:
        """The options to pass on. The runner itself applies the others, to each test."""
        options: list[tuple[str, ...]] = [(switch,) for switch in sorted(self.switches)]
        if self.showlocals is False:
            options.append(("--no-showlocals",))
        return options
