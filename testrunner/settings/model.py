"""The settings, and the reader for each one's YAML value."""

from dataclasses import dataclass, field, fields
from typing import Any

from testrunner.metadata import Frequency, Isolation
from testrunner.settings import yaml_values
from testrunner.settings.backends import Backend, read_backends
from testrunner.settings.checkout_lists import Names, read_checkout_lists
from testrunner.settings.ci import Ci, read_ci
from testrunner.settings.roots import Root, read_roots

PROFILES = ("plain", "pytorch")
ON_LEAK = ("ignore", "warn", "fail")
ON_VERDICT = ("warn", "fail")


def _setting(
    read: yaml_values.Reader, default: Any, *, per_config: bool = False, adds: bool = False
) -> Any:
    """`per_config` settings define a job; `adds` ones are extended by later files, not replaced."""
    return field(default=default, metadata={"read": read, "per_config": per_config, "adds": adds})


@dataclass(frozen=True)
class Settings:
    frequencies: tuple[Frequency, ...] = _setting(yaml_values.frequencies, (), per_config=True)
    hardware: tuple[str, ...] = _setting(yaml_values.hardware_kinds, (), per_config=True)
    device: str | None = _setting(yaml_values.device, None, per_config=True)
    device_count: int | None = _setting(yaml_values.count, None, per_config=True)

    jobs: int | None = _setting(yaml_values.jobs, None)  # A number, or `ALL_CORES`.
    workers_per_device: int | None = _setting(yaml_values.count, None)
    lease_dir: str | None = _setting(yaml_values.path, None)
    memory_limit: int | None = _setting(yaml_values.size, None)
    expected_failures: str | None = _setting(yaml_values.path, None)
    audit_baseline: str | None = _setting(yaml_values.path, None)
    ci: Ci = _setting(read_ci, Ci())  # noqa: RUF009
    keep_going: bool = _setting(yaml_values.boolean, True)
    fork: bool = _setting(yaml_values.boolean, True)
    seed: int | None = _setting(yaml_values.seed, None)  # None draws one for each run.
    test_timeout: float = _setting(yaml_values.seconds, 900.0)
    import_timeout: float | None = _setting(yaml_values.seconds, None)
    kill_grace: float = _setting(yaml_values.seconds, 5.0)
    test_times: str | None = _setting(yaml_values.path, None)
    class_times: str | None = _setting(yaml_values.path, None)
    planned_jobs: int = _setting(yaml_values.count, 1)
    unit_startup: float = _setting(yaml_values.seconds, 1.0)
    history: str | None = _setting(yaml_values.path, None)
    slow_tests: str | None = _setting(yaml_values.path, None)
    disabled_tests: str | None = _setting(yaml_values.path, None)
    reset: bool = _setting(yaml_values.boolean, True)
    watch_objects: bool = _setting(yaml_values.boolean, False)
    on_leak: str = _setting(yaml_values.one_of(ON_LEAK), "warn")
    leak_baseline: str | None = _setting(yaml_values.path, None)
    lint_baseline: str | None = _setting(yaml_values.path, None)
    isolation: Isolation = _setting(yaml_values.isolation, Isolation.FILE)  # noqa: RUF009
    retry: bool = _setting(yaml_values.boolean, True)
    retry_budget: float | None = _setting(yaml_values.seconds, None)
    on_flaky: str = _setting(yaml_values.one_of(ON_VERDICT), "fail")
    # Unless stated, these three fail a run only if the test would fail under pytest as well.
    on_flaky_crash: str | None = _setting(yaml_values.one_of(ON_VERDICT), None)
    on_order_dependent: str | None = _setting(yaml_values.one_of(ON_VERDICT), None)
    on_brittle: str | None = _setting(yaml_values.one_of(ON_VERDICT), None)
    coverage: bool = _setting(yaml_values.boolean, False)
    coverage_source: tuple[str, ...] = _setting(yaml_values.texts, ())

    env: tuple[tuple[str, str], ...] = _setting(yaml_values.environment, (), adds=True)
    pytest_args: tuple[str, ...] = _setting(yaml_values.arguments, (), adds=True)
    serial: tuple[str, ...] = _setting(yaml_values.texts, (), adds=True)
    keep_whole: tuple[str, ...] = _setting(yaml_values.texts, (), adds=True)
    exclude: tuple[str, ...] = _setting(yaml_values.texts, (), adds=True)
    harmless_changes: tuple[str, ...] = _setting(yaml_values.texts, (), adds=True)
    accepted_losses: tuple[str, ...] = _setting(yaml_values.texts, (), adds=True)
    allowed_leaks: tuple[str, ...] = _setting(yaml_values.texts, (), adds=True)
    keep_state: tuple[str, ...] = _setting(yaml_values.texts, (), adds=True)
    restore_state: tuple[str, ...] = _setting(yaml_values.texts, (), adds=True)
    isolate: tuple[tuple[str, Isolation], ...] = _setting(yaml_values.isolations, (), adds=True)
    record_env: tuple[str, ...] = _setting(yaml_values.texts, (), adds=True)
    record_options: tuple[str, ...] = _setting(yaml_values.texts, (), adds=True)
    preload: tuple[str, ...] = _setting(yaml_values.modules, (), adds=True)
    roots: tuple[Root, ...] = _setting(read_roots, (), adds=True)
    backends: tuple[Backend, ...] = _setting(read_backends, (), adds=True)
    checkout_lists: tuple[dict[str, Names], ...] = _setting(read_checkout_lists, (), adds=True)

    stated: frozenset[str] = frozenset()  # The names that a file or a flag has given a value.

    def backend(self, device: str | None) -> Backend:
        known = (backend for backend in reversed(self.backends) if backend.name == device)
        return next(known, Backend(device or "cpu"))

    def expected_failures_on(self, device: str | None) -> str:
        """The path of the list for a job on that device, if it has one."""
        return self.expected_failures or self.backend(device).expected_failures


_SETTINGS = [each for each in fields(Settings) if each.metadata]
# Files of earlier releases may have these. Each is read, and then has no effect.
RETIRED: dict[str, yaml_values.Reader] = {"lead": yaml_values.boolean}
CONFIG_READERS: dict[str, yaml_values.Reader] = {
    f.name: f.metadata["read"] for f in _SETTINGS
} | RETIRED
PER_CONFIG = frozenset(f.name for f in _SETTINGS if f.metadata["per_config"])
ADDITIVE = frozenset(f.name for f in _SETTINGS if f.metadata["adds"])
