"""The configuration files, and the order in which they override one another."""

import os
from collections.abc import Mapping
from dataclasses import field
from pathlib import Path
from typing import Any

import testrunner
from testrunner.errors import UsageError
from testrunner.settings import yaml_values
from testrunner.settings.model import (
    ADDITIVE,
    CONFIG_READERS,
    PER_CONFIG,
    PROFILES,
    RETIRED,
    Settings,
)
from testrunner.settings.yaml_values import Value
from testrunner.support.records import frozen
from testrunner.support.wording import squash, unknown

SCHEMA = 1
PROJECT_FILE = "testrunner.yaml"

Layer = dict[str, Any]


@frozen
class ProjectFile:
    directory: str | None = None
    root: str | None = None
    profile: str | None = None
    settings: Layer = field(default_factory=dict)
    configs: dict[str, Layer] = field(default_factory=dict)


def read_project_file(path: str) -> ProjectFile:
    readers = {
        **{
            name: _per_config if name in PER_CONFIG else read
            for name, read in CONFIG_READERS.items()
        },
        "schema": _schema,
        "root": _directory,
        "profile": yaml_values.one_of(PROFILES),
        "configs": _configs,
    }
    found = _read_document(path, readers)
    project = ProjectFile(
        directory=os.path.dirname(path),
        root=found.pop("root", None),
        profile=found.pop("profile", None),
        configs=found.pop("configs", {}),
        settings=found,
    )
    for name in project.configs:
        _layers_of(name, project, ())
    return project


def resolve(
    profile: str,
    project: ProjectFile,
    config: str | None,
    flags: Layer,
    defaults: Layer | None = None,
) -> Settings:
    """Later wins: the profile, `defaults`, the shipped config, the project, its config, flags."""
    shipped: list[Layer] = []
    own: list[Layer] = []
    if config is not None and is_file_name(config):
        shipped, own = _extended(_read_config(config), project, ())
    elif config is not None:
        shipped, own = _layers_of(config, project, ())
    base = _read_config(str(_shipped_directory() / "profiles" / f"{profile}.yaml"))
    merged: Layer = {}
    for layer in (base, defaults or {}, *shipped, project.settings, *own, flags):
        for name, value in layer.items():
            merged[name] = (*merged.get(name, ()), *value) if name in ADDITIVE else value
    merged.pop("extends", None)
    known = {name: value for name, value in merged.items() if name not in RETIRED}
    return Settings(**known, stated=frozenset(merged))


def config_name(config: str) -> str:
    return Path(config).stem if is_file_name(config) else config.lower()


def is_file_name(config: str) -> bool:
    return config.lower().endswith((".yaml", ".yml")) or bool(os.path.dirname(config))


def _layers_of(
    name: str, project: ProjectFile, chain: tuple[str, ...], asked_by: Value | None = None
) -> tuple[list[Layer], list[Layer]]:
    """A named config's layers: those that we ship, and those that the project wrote."""
    files = {path.stem: path for path in sorted(_shipped_directory().glob("*.yaml"))}
    known = {squash(spelling): spelling for spelling in (*files, *project.configs)}
    key = squash(name)
    if key not in known or key in chain:
        message = unknown("config", name, known.values())
        if key in chain:
            message = f"config {name!r} extends itself"
        if asked_by:
            asked_by.fail(message)
        raise UsageError(message)
    shipped, own = _extended(project.configs.get(known[key], {}), project, (*chain, key))
    if key in files:
        shipped.append(_read_config(str(files[key])))
    return shipped, own


def _extended(
    layer: Layer, project: ProjectFile, chain: tuple[str, ...]
) -> tuple[list[Layer], list[Layer]]:
    if (parent := layer.get("extends")) is None:
        return [], [layer]
    shipped, own = _layers_of(parent.text(), project, chain, asked_by=parent)
    return shipped, [*own, layer]


def _shipped_directory() -> Path:
    package = Path(testrunner.__file__).resolve().parent
    # Inside the package once installed, beside it in a checkout.
    return package / "config" if (package / "config").is_dir() else package.parent / "config"


_CONFIG_KEYS: dict[str, yaml_values.Reader] = {**CONFIG_READERS, "extends": lambda value: value}


def _read_config(path: str) -> Layer:
    return _read_document(path, {**_CONFIG_KEYS, "schema": _schema})


def _read_document(path: str, readers: Mapping[str, yaml_values.Reader]) -> Layer:
    document = yaml_values.load(path)
    # The schema is checked first, so that a newer file is not blamed for its new keys.
    for key, value in document.pairs():
        if squash(key.text()) == "schema":
            _schema(value)
    found = document.read_keys(readers)
    found.pop("schema", None)
    return found


def _schema(value: Value) -> None:
    if yaml_values.count(value) != SCHEMA:
        value.fail(f"schema {value.text()} is newer than this runner, which reads {SCHEMA}")


def _configs(value: Value) -> dict[str, Layer]:
    return {name.text(): config.read_keys(_CONFIG_KEYS) for name, config in value.pairs()}


def _per_config(value: Value) -> None:
    value.fail(f"{value.key} defines a job, so it belongs to one of the entries under 'configs'")


def _directory(value: Value) -> str:
    path = yaml_values.path(value)
    if not os.path.isdir(path):
        value.fail(f"{value.key}: there is no directory {path}")
    return path
