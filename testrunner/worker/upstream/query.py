"""Answers the controller's question about a checkout, and ends the process."""

import os
import sys
import tempfile
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

from testrunner.protocol.places import Workplace
from testrunner.protocol.with_script import Answer, Names, Pass, Question, Ranked
from testrunner.support.codec import from_json, to_json
from testrunner.support.file_names import is_named_by
from testrunner.support.source.ownership import is_project_file
from testrunner.worker.upstream import script_values
from testrunner.worker.upstream.inputs import Inputs
from testrunner.worker.upstream.rehearsal import Rehearsal
from testrunner.worker.upstream.script_import import Script


def answer(workplace: Workplace) -> None:
    question = from_json(Question, Path(workplace.question).read_bytes())
    try:
        _Query(question, workplace).run()
    except SystemExit as stop:
        _reply(workplace, Answer(failure=f"it exits with {stop.code}"))
    except Exception as error:
        traceback.print_exc()
        _reply(workplace, Answer(failure=_described(error, os.path.dirname(question.root))))


class _Query:
    def __init__(self, question: Question, workplace: Workplace) -> None:
        self._question, self._workplace = question, workplace
        os.chdir(question.cwd)
        self._environment = dict(os.environ)
        self._inputs = Inputs(os.path.dirname(question.root), os.path.dirname(workplace.path))
        self._script = Script(question.root)
        self._asked = self._named(question.include) if question.include else self._script.tests

    def run(self) -> None:
        question, script = self._question, self._script
        words = script.words_for(question.options)
        if not self._asked:
            _reply(self._workplace, Answer(tests=tuple(script.tests)))
        if question.include:
            words += ["--include", *self._asked]
        if excluded := self._named(question.exclude):
            words += ["--exclude", *excluded]
        script.run_main(words, question.allows_td, self._conclude)

    def _named(self, patterns: Names) -> list[str]:
        return [name for name in self._script.tests if is_named_by(name, patterns)]

    def _conclude(self) -> NoReturn:
        script, before = self._script, self._environment
        given = (words[0].partition("=")[0] for words in self._question.options)
        options = vars(script.options).items()
        names = dict.fromkeys((*script.tests, *script.selected, *self._question.by_path))
        found = Answer(
            tests=tuple(script.tests),
            asked=tuple(self._asked),
            selected=tuple(script.selected),
            shares=self._shares(),
            gated=self._gated(),
            remarks=tuple(script.remarks),
            taken=tuple(name for name in given if name in script.option_names),
            switches={f"--{n.replace('_', '-')}": v for n, v in options if isinstance(v, bool)},
            variables={name: v for name, v in os.environ.items() if before.get(name) != v},
            serial=tuple(filter(script.module.must_serial, names)),
            with_handlers=tuple(name for name in script.handlers if name in script.tests),
            inputs=self._inputs.end(),
        )
        tempfile.tempdir = self._workplace.path
        _reply(self._workplace, replace(self._with_passes(found), urls=self._urls()))

    def _shares(self) -> tuple[Ranked, ...]:
        batch = self._script.batch
        if batch is None:
            return tuple(map(Ranked, self._script.selected))
        return tuple(dict.fromkeys(map(_share_of, batch)))

    def _gated(self) -> Names:
        script = self._script
        names = [name for name in self._question.by_path if name in script.tests]
        if all(name in script.selected for name in names):
            return ()
        admitted = script.select(["--include", *names])
        return tuple(name for name in names if name not in admitted)

    def _with_passes(self, found: Answer) -> Answer:
        script, rehearsal = self._script, Rehearsal(self._script, self._environment)
        passes: dict[str, tuple[Pass, ...]] = {}
        handled = []
        habits = []
        names = script.tests if self._question.wants_values else (*found.selected, *found.gated)
        # Unknown handlers are always reported, since that takes no rehearsal.
        unknown = (n for n in found.with_handlers if n != "doctests" and not rehearsal.is_safe(n))
        for name in dict.fromkeys((*names, *unknown)):
            handler = getattr(script.handlers.get(name), "__name__", "")
            is_binary = name.startswith("cpp/") and name not in script.handlers
            if handler == "run_ci_sanity_check" or is_binary:
                continue
            if handler == "run_doctests" and (doctests := rehearsal.doctests(name)):
                start, warnings_fail = doctests
                passes[name] = (start,)
                if warnings_fail:
                    habits.append("doctest_warnings")
            elif (starts := rehearsal.passes(name)) is None:
                handled.append(name)
            elif starts:
                passes[name] = starts
        with mock.patch.dict(vars(script.module), RERUN_DISABLED_TESTS=True):
            if any(command.repeats > 1 for command in rehearsal.commands("distributed/test_any")):
                habits.append("repeat_distributed")
        if self._question.wants_values:
            habits += script_values.habits(script, rehearsal)
            found = replace(found, values=script_values.lists(script))
        return replace(found, passes=passes, handled=tuple(handled), habits=tuple(habits))

    def _urls(self) -> tuple[str, ...]:
        """The URLs of the slow and the disabled list.

        The controller downloads them, since a cached answer must not hold an old list.
        """
        if not (download := self._script.real("get_test_case_configs")):
            return ()
        offline = mock.patch("urllib.request.OpenerDirector.open", side_effect=OSError)
        with offline as opening, suppress(OSError):
            download(dirpath=self._workplace.path)
        requests = (call.args[0] for call in opening.call_args_list)
        return tuple(dict.fromkeys(getattr(each, "full_url", each) for each in requests))


def _share_of(test: Any) -> Ranked:
    run: Any = getattr(test, "test", None)
    if not hasattr(run, "included"):
        return Ranked(str(getattr(test, "name", test)))
    return Ranked(test.name, tuple(sorted(run.included())), tuple(sorted(run.excluded())))


def _described(error: Exception, checkout: str) -> str:
    """Describes an error, with the last line of the checkout that has led to it."""
    text = traceback.format_exception_only(error)[-1].strip()
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    for file, line in reversed(places):
        if is_project_file(file, checkout):
            return f"{os.path.relpath(file)}:{line}: {text}"
    return text


def _reply(workplace: Workplace, found: Answer) -> NoReturn:
    Path(workplace.answer).write_text(to_json(found))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
