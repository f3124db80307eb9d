"""The settings, and the reader for each one's YAML value."""

from dataclasses import fields

from testrunner.metadata import Frequency, Isolation
from testrunner.settings import yaml_values
from testrunner.settings.backends import Backend, read_backends
from testrunner.settings.checkout_lists import Names, read_checkout_lists
from testrunner.settings.ci import Ci, read_ci
from testrunner.settings.roots import Root, read_roots
from testrunner.settings.yaml_values import setting
from testrunner.support.records import frozen

PROFILES = ("plain", "pytorch")
ON_LEAK = ("ignore", "warn", "fail")
ON_VERDICT = ("warn", "fail")


@frozen
class Settings:
    frequencies: tuple[Frequency, ...] = setting(yaml_values.frequencies, (), per_config=True)
    hardware: tuple[str, ...] = setting(yaml_values.hardware_kinds, (), per_config=True)
    device: str | None = setting(yaml_values.device, None, per_config=True)
    device_count: int | None = setting(yaml_values.count, None, per_config=True)

    jobs: int | None = setting(yaml_values.jobs, None)  # A number, or `ALL_CORES`.
    workers_per_device: int | None = setting(yaml_values.count, None)
    lease_dir: str | None = setting(yaml_values.path, None)
    memory_limit: int | None = setting(yaml_values.size, None)
    expected_failures: str | None = setting(yaml_values.path, None)
    audit_baseline: str | None = setting(yaml_values.path, None)
    ci: Ci = setting(read_ci, Ci())
    keep_going: bool = setting(yaml_values.boolean, True)
    fork: bool = setting(yaml_values.boolean, True)
    seed: int | None = setting(yaml_values.seed, None)  # None draws one for each run.
    test_timeout: float = setting(yaml_values.seconds, 900.0)
    import_timeout: float | None = setting(yaml_values.seconds, None)
    kill_grace: float = setting(yaml_values.seconds, 5.0)
    test_times: str | None = setting(yaml_values.path, None)
    class_times: str | None = setting(yaml_values.path, None)
    planned_jobs: int = setting(yaml_values.count, 1)
    unit_startup: float = setting(yaml_values.seconds, 1.0)
    history: str | None = setting(yaml_values.path, None)
    slow_tests: str | None = setting(yaml_values.path, None)
    disabled_tests: str | None = setting(yaml_values.path, None)
    reset: bool = setting(yaml_values.boolean, True)
    watch_objects: bool = setting(yaml_values.boolean, False)
    on_leak: str = setting(yaml_values.one_of(ON_LEAK), "warn")
    leak_baseline: str | None = setting(yaml_values.path, None)
    lint_baseline: str | None = setting(yaml_values.path, None)
    isolation: Isolation = setting(yaml_values.isolation, Isolation.FILE)
    retry: bool = setting(yaml_values.boolean, True)
    retry_budget: float | None = setting(yaml_values.seconds, None)
    on_flaky: str = setting(yaml_values.one_of(ON_VERDICT), "fail")
    # Unless stated, these three fail a run only if the test would fail under pytest as well.
    on_flaky_crash: str | None = setting(yaml_values.one_of(ON_VERDICT), None)
    on_order_dependent: str | None = setting(yaml_values.one_of(ON_VERDICT), None)
    on_brittle: str | None = setting(yaml_values.one_of(ON_VERDICT), None)
    coverage: bool = setting(yaml_values.boolean, False)
    coverage_source: tuple[str, ...] = setting(yaml_values.texts, ())

    env: tuple[tuple[str, str], ...] = setting(yaml_values.environment, (), adds=True)
    pytest_args: tuple[str, ...] = setting(yaml_values.arguments, (), adds=True)
    serial: tuple[str, ...] = setting(yaml_values.texts, (), adds=True)
    keep_whole: tuple[str, ...] = setting(yaml_values.texts, (), adds=True)
    exclude: tuple[str, ...] = setting(yaml_values.texts, (), adds=True)
    harmless_changes: tuple[str, ...] = setting(yaml_values.texts, (), adds=True)
    accepted_losses: tuple[str, ...] = setting(yaml_values.texts, (), adds=True)
    allowed_leaks: tuple[str, ...] = setting(yaml_values.texts, (), adds=True)
    keep_state: tuple[str, ...] = setting(yaml_values.texts, (), adds=True)
    restore_state: tuple[str, ...] = setting(yaml_values.texts, (), adds=True)
    isolate: tuple[tuple[str, Isolation], ...] = setting(yaml_values.isolations, (), adds=True)
    record_env: tuple[str, ...] = setting(yaml_values.texts, (), adds=True)
    record_options: tuple[str, ...] = setting(yaml_values.texts, (), adds=True)
    preload: tuple[str, ...] = setting(yaml_values.modules, (), adds=True)
    roots: tuple[Root, ...] = setting(read_roots, (), adds=True)
    backends: tuple[Backend, ...] = setting(read_backends, (), adds=True)
    checkout_lists: tuple[dict[str, Names], ...] = setting(read_checkout_lists, (), adds=True)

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
CONFIG_READERS = yaml_values.readers_of(Settings) | RETIRED
PER_CONFIG = frozenset(f.name for f in _SETTINGS if f.metadata["per_config"])
ADDITIVE = frozenset(f.name for f in _SETTINGS if f.metadata["adds"])
