"""From a command line's arguments to the engine's request."""

from dataclasses import fields, replace
from typing import Any

from testrunner.cli import upstream_flags
from testrunner.cli.arguments import Arguments, looks_like_target
from testrunner.discovery.suite import installed_path
from testrunner.engine.profiles import profile_of
from testrunner.engine.request import Request
from testrunner.engine.restored_settings import as_planned
from testrunner.pytorch.script_options import UpstreamOptions
from testrunner.settings.model import Settings

_X_NOTE = "-x before a path stops at the first failure, as in pytest; --exclude leaves it out"


def as_given(arguments: Arguments) -> Request:
    """A flag goes to the field, the setting or the upstream option of its name."""
    flags, idle = vars(arguments.flags), ", ".join(arguments.idle_options)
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
    # Together they are a queue's, and its password must not get into pytest's arguments.
    ours_alone = ("--queue", "--build") * (None not in (flags["queue"], flags["build"]))
    derived = {
        "program": arguments.program,
        "own_options": arguments.own_options,
        "given": tuple(words for words in arguments.given if words[0] not in ours_alone),
        "inquiry": tuple(arguments.inquiry),
        "notes": (f"no effect on {arguments.command}: {idle}",) * bool(idle),
        "settings": settings,
        "upstream": UpstreamOptions(frozenset(switches), **_given(UpstreamOptions, flags)),
        "targets": tuple(arguments.targets),
        "pytest_args": tuple(arguments.pytest_args),
        "unsure": tuple(arguments.unsure),
        "shard": flags["shard"][0],
        "shards": flags["shard"][1],
        "plan": None,
        "is_repeated": bool(flags["repeat"] or flags["until_failure"]),
    }
    return Request(**{**_given(Request, flags), **derived})


def request_from(arguments: Arguments) -> Request:
    """Also settles the words whose meaning depends on the profile."""
    request, after_x = as_given(arguments), tuple(arguments.after_x)
    if arguments.flags.plan:
        request = as_planned(request, arguments.flags.plan)
    if arguments.flags.pyargs:
        paths = tuple(map(installed_path, request.targets))
        packages = request.targets if paths != request.targets else ()
        request = replace(request, targets=paths, packages=packages)
    if profile_of(request.project).takes_upstream_options:
        request = _with_paths_by_their_looks(request)
    elif after_x and all(map(looks_like_target, after_x)):
        targets, notes = request.targets + after_x, (*request.notes, _X_NOTE)
        return replace(request, targets=targets, notes=notes, max_failures=1)
    return replace(request, exclude=request.exclude + after_x)


def _with_paths_by_their_looks(request: Request) -> Request:
    """No session is going to ask pytest which words are paths."""
    args, targets = list(request.pytest_args), list(request.targets)
    for index in reversed(request.unsure):
        if "::" in args[index] or args[index].endswith(".py"):
            targets.append(args.pop(index))
    return replace(request, targets=tuple(targets), pytest_args=tuple(args), unsure=())


def _given(kind: Any, flags: dict[str, Any]) -> dict[str, Any]:
    found = {f.name: flags[f.name] for f in fields(kind) if flags.get(f.name) is not None}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in found.items()}
