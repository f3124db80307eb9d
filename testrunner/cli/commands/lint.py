"""`lint` finds changes to global state that nothing puts back."""

import os
import sys
from collections import Counter
from pathlib import Path

from testrunner.cli.arguments import Arguments
from testrunner.errors import UsageError
from testrunner.lint.check import UNREADABLE, Finding
from testrunner.lint.linter import Linter
from testrunner.model.results import ExitCode
from testrunner.settings.project import locate
from testrunner.support.disk.baseline import Baseline
from testrunner.support.markup import annotation
from testrunner.support.notices import Notices, say_note
from testrunner.support.source.working_tree import python_files
from testrunner.support.wording import counted


def execute(arguments: Arguments) -> ExitCode:
    flags = arguments.flags
    paths = [Path(os.path.abspath(path)) for path in flags.paths]
    for given, path in zip(flags.paths, paths, strict=True):
        if not path.exists():
            raise UsageError(f"{given}: there is no such file or directory")
    project = locate(flags.root, profile=None, paths=paths)
    stated = flags.baseline or project.common_settings().lint_baseline
    baseline = Baseline(stated, "findings", flags.update_baseline, "baseline")
    known, top = baseline.entries, os.path.dirname(os.path.abspath(stated or "."))

    linter = Linter(Notices(say_note))
    chosen = _files(paths or list(project.default_paths))
    new = old = 0
    for path in chosen:
        # A file that the user names is checked even if it does not look like a test file.
        found = linter.findings(path, is_named=path in paths)
        key = Path(os.path.relpath(path, top)).as_posix()
        if flags.update_baseline and all(finding.code != UNREADABLE for finding in found):
            known[key] = [finding.identity for finding in found]
        allowance = Counter(known.get(key, ()))
        for finding in found:
            allowance[finding.identity] -= 1
            if allowance[finding.identity] >= 0:
                old += 1
            else:
                new += 1
                print(_shown(os.path.relpath(path), finding, flags.format))
    if flags.update_baseline:
        baseline.write({key: known[key] for key in known if os.path.exists(os.path.join(top, key))})
    in_baseline = f", and {old} in the baseline" if old else ""
    print(
        f"{counted(new, 'finding')} in {counted(len(chosen), 'file')}{in_baseline}", file=sys.stderr
    )
    return ExitCode.FAILED if new else ExitCode.PASSED


def _files(paths: list[Path]) -> list[Path]:
    found = (file for path in paths for file in (python_files(path) if path.is_dir() else [path]))
    return list(dict.fromkeys(found))


def _shown(file: str, finding: Finding, style: str) -> str:
    text = f"{file}:{finding.line}:{finding.column}: {finding.code} {finding.message}"
    place = {"file": Path(file).as_posix(), "line": finding.line, "col": finding.column}
    return annotation("error", text, **place, title=finding.code) if style == "github" else text
