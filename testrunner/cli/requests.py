"""Turns a command line's arguments into the engine's request."""

from dataclasses import fields, replace
from typing import Any

from testrunner.cli import upstream_flags
from testrunner.cli.arguments import Arguments, looks_like_target
from testrunner.discovery.suite import installed_path
from testrunner.engine.profiles import profile_of
from testrunner.engine.request import (
    OutputOptions,
    Request,
    RunningOptions,
    SelectionOptions,
    ShardingOptions,
)
from testrunner.engine.restored_settings import as_planned
from testrunner.pytorch.script_options import UpstreamOptions
from testrunner.settings.model import Settings

_X_NOTE = "-x before a path stops at the first failure, as in pytest; --exclude leaves it out"


def as_given(arguments: Arguments) -> Request:
    """A flag goes to the field, the setting or the upstream option of its name."""
    flags = vars(arguments.flags)
    settings = _given(Settings, {**flags, "exclude": None})  # That setting has patterns.
    if flags["hardware"]:
        settings["hardware"] = tuple(dict.fromkeys(flags["hardware"]))
    if flags["frequency"]:
        settings["frequencies"] = tuple(
            dict.fromkeys(f for tier in flags["frequency"] for f in tier)
        )
    if flags["coverage_source"] or arguments.command not in ("run", "repro"):
        settings["coverage"] = bool(flags["coverage_source"])
    switches = (o for o in upstream_flags.names() if flags.get(o[2:].replace("-", "_")) is True)
    given = tuple(arguments.given)
    if flags["queue"] is not None and flags["build"] is not None:
        # Together they name a queue, whose password must not get into pytest's arguments.
        given = tuple(words for words in given if words[0] not in ("--queue", "--build"))
    notes = []
    if arguments.idle_options:
        notes.append(f"no effect on {arguments.command}: {', '.join(arguments.idle_options)}")
    shard, shards = flags["shard"]
    request = Request(
        program=arguments.program,
        own_options=arguments.own_options,
        given=given,
        pytest_args=tuple(arguments.pytest_args),
        unsure=tuple(arguments.unsure),
        notes=tuple(notes),
        settings=settings,
        upstream=UpstreamOptions(frozenset(switches), **_given(UpstreamOptions, flags)),
        selection=SelectionOptions(
            targets=tuple(arguments.targets), **_given(SelectionOptions, flags)
        ),
        sharding=ShardingOptions(**_given(ShardingOptions, flags)),
        running=RunningOptions(
            inquiry=tuple(arguments.inquiry),
            is_repeated=bool(flags["repeat"] or flags["until_failure"]),
            **_given(RunningOptions, flags),
        ),
        output=OutputOptions(**_given(OutputOptions, flags)),
        **_given(Request, flags),
    )
    # `--shard` has two values, and `request_from` reads the file that `--plan` names.
    return request.with_sharding(shard=shard, shards=shards, plan=None)


def request_from(arguments: Arguments) -> Request:
    """Builds the request, and settles the words whose meaning depends on the profile."""
    request, after_x = as_given(arguments), tuple(arguments.after_x)
    if arguments.flags.plan:
        request = as_planned(request, arguments.flags.plan)
    if arguments.flags.pyargs:
        paths = tuple(map(installed_path, request.selection.targets))
        packages = request.selection.targets if paths != request.selection.targets else ()
        request = request.with_selection(targets=paths, packages=packages)
    profile = profile_of(request.project)
    if not profile.asks_pytest_for_paths:
        request = _with_guessed_paths(request)
    if not profile.takes_upstream_options and after_x and all(map(looks_like_target, after_x)):
        request = replace(request, notes=(*request.notes, _X_NOTE)).with_running(max_failures=1)
        return request.with_selection(targets=request.selection.targets + after_x)
    return request.with_selection(exclude=request.selection.exclude + after_x)


def _with_guessed_paths(request: Request) -> Request:
    """Guesses which words are paths, for a profile that does not ask pytest."""
    args, targets = list(request.pytest_args), list(request.selection.targets)
    for index in reversed(request.unsure):
        if "::" in args[index] or args[index].endswith(".py"):
            targets.append(args.pop(index))
    request = replace(request, pytest_args=tuple(args), unsure=())
    return request.with_selection(targets=tuple(targets))


def _given(kind: Any, flags: dict[str, Any]) -> dict[str, Any]:
    found = {f.name: flags[f.name] for f in fields(kind) if flags.get(f.name) is not None}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in found.items()}
