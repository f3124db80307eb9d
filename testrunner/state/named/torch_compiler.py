"""The configuration and caches of dynamo, inductor and their kin."""

import sys
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from operator import attrgetter
from typing import Any

from testrunner.registration import State, Undo
from testrunner.state.values import ABSENT, differences, same, show

# `run-tests lint` does not import torch, so it needs these names. A run finds them by their type.
_CONFIG_MODULES = (
    "torch._dynamo.config", "torch._inductor.config", "torch._functorch.config",
    "torch._export.config", "torch.compiler.config", "torch.fx.experimental._config",
    "torch.distributed.config", "torch.utils.serialization.config",
)  # fmt: skip
_CONTAINERS = (dict, list, set)
FIRST_COMPILE = "the first torch.compile"
_CACHES = "torch._dynamo caches"


def has_compiled(circumstances: Any) -> bool:
    return any(map(circumstances.has_changed, (FIRST_COMPILE, _CACHES)))


def _copied(value: Any) -> Any:
    return value.copy() if type(value) in _CONTAINERS else value


class _Config:
    """Reads only the options that are off their defaults: there are hundreds."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self._entries: dict[str, Any] = module._config
        overrides = {k: getattr(entry, "user_override", None) for k, entry in self._entries.items()}
        # By version, an option is a plain value, an entry, or an entry with a context variable.
        self._is_plain = not any(hasattr(e, "user_override") for e in self._entries.values())
        self._variables = {v: k for k, v in overrides.items() if isinstance(v, ContextVar)}
        self._unset = getattr(sys.modules["torch.utils._config_module"], "_UNSET_SENTINEL", ABSENT)
        self.defaults = {key: self._default(entry) for key, entry in self._entries.items()}

    def read(self) -> dict[str, Any]:
        defaults = self.defaults
        return {
            key: _copied(value)
            for key, value in self._candidates()
            if value is not self._unset and not same(value, defaults.get(key, ABSENT))
        }

    def restore(self, key: str, value: Any) -> None:
        setattr(self._module, key, _copied(self.defaults[key] if value is ABSENT else value))

    def _default(self, entry: Any) -> Any:
        if self._is_plain:
            return _copied(entry)
        from_environment = getattr(entry, "env_value_default", self._unset)
        return entry.default if from_environment is self._unset else from_environment

    def _candidates(self) -> Any:
        if self._variables:
            names = self._variables
            return [(names[v], value) for v, value in copy_context().items() if v in names]
        if not self._is_plain:
            values = map(attrgetter("user_override"), self._entries.values())
            return zip(self._entries, values, strict=True)
        if same(self._entries, self.defaults):
            return ()
        return [(key, self._entries.get(key)) for key in differences(self.defaults, self._entries)]


_config_of = cache(_Config)


def read_defaults() -> None:
    """Read the defaults of the loaded config modules. A fork server does this for its workers."""
    for name in config_modules():
        with suppress(Exception):
            _config_of(sys.modules[name])


def changed_options() -> dict[str, dict[str, Any]]:
    """The options that are off their defaults, for each config module that is loaded."""
    return {name: _config_of(sys.modules[name]).read() for name in config_modules()}


def config_modules() -> list[str]:
    """The names of torch's config modules that are loaded."""
    kind = getattr(sys.modules.get("torch.utils._config_module"), "ConfigModule", None)
    if not isinstance(kind, type):
        return []
    kinds: set[type] = set(kind.__subclasses__())  # torch makes one for each module.
    modules = list(sys.modules.items())
    return [name for name, m in modules if type(m) in kinds and vars(m).get("__name__") == name]


def config_state(name: str) -> State:
    def show_option(key: str, value: object) -> str:
        default = _config_of(sys.modules[name]).defaults.get(key, ABSENT)
        return show(default if value is ABSENT else value)

    return State(
        name,
        lambda module: _config_of(module).read(),
        lambda module, key, value: _config_of(module).restore(key, value),
        f"use `with {name}.patch(...)`",
        name,
        (f"{name}.*",),
        entry_name=lambda key: f"{name}.{key}",
        undo=lambda change: Undo.of_attribute(*f"{name}.{change.key}".rsplit(".", 1)),
        show=show_option,
        # The compiler fills the containers among its options.
        blames=lambda change, circumstances: (
            not (type(change.after) in _CONTAINERS and has_compiled(circumstances))
        ),
    )


def _reset_dynamo(_: object, compiled_before: int) -> None:
    # What a class's or a module's set-up has compiled stays for its tests.
    if not compiled_before:
        sys.modules["torch._dynamo"].reset()


STATES = (
    *map(config_state, _CONFIG_MODULES),
    # The first compile patches much of torch, and turns off validation in `torch.distributions`.
    State(
        FIRST_COMPILE,
        lambda frame: frame.TorchPatcher.patch.cache_info().currsize,
        module="torch._dynamo.eval_frame",
        ordinary=True,
    ),
    State(
        "torch.compiler stance",
        attrgetter("_stance"),
        lambda frame, stance: frame._set_stance(stance),
        "use `with torch.compiler.set_stance(...)`",
        "torch._dynamo.eval_frame",
        ("torch.compiler.set_stance", "torch._dynamo.set_stance"),
    ),
    State(
        _CACHES,
        lambda convert: len(convert.input_codes.seen),
        _reset_dynamo,
        "call torch._dynamo.reset() in setUp",
        "torch._dynamo.convert_frame",
        ordinary=True,
    ),
    # Keyed by content, so it is safe to keep, and costly to lose.
    State(
        "torch._inductor code cache",
        lambda codecache: len(
            vars(codecache.PyCodeCache).get("modules")
            or vars(codecache.PyCodeCache).get("cache", ())
        ),
        module="torch._inductor.codecache",
        ordinary=True,
    ),
)
