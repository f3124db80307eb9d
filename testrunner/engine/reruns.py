"""Says how to run something again: commands to print, and the recipe in a report."""

import os
import re
import sys
from pathlib import Path

from testrunner.engine.engine import Engine
from testrunner.events import Recipe
from testrunner.ids import TestId, without_parameters
from testrunner.metadata import WITHIN_A_FILE
from testrunner.model.verdicts import Diagnosis, Verdict
from testrunner.reporting.command_lines import as_target, command_line, from_cwd
from testrunner.reporting.option_values import OptionFilter, as_typed, options_in
from testrunner.reporting.trust import harmless_variables, portable_variables
from testrunner.settings import layers
from testrunner.support.machine import describe_machine
from testrunner.support.resources import usable_cores
from testrunner.support.system import for_the_shell

_NUMBER = re.compile(r"\d{1,20}|0x[\da-f]{1,16}")

RECORDED_SETTINGS = ("fork", "reset", "isolation", "test_timeout", "on_leak", "keep_going", "retry")


class Reruns:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._request = engine.request
        settings, discovered = engine.settings, engine.discovered
        settled = engine.settled
        self._seeds = settled.seeds if settled else {}
        self._dist = (
            "each"
            if engine.setup.template.placement.dist == "each"
            else engine.request.running.dist
        )
        pinned = {word.partition("=")[0]: word for word in (settled.pinned if settled else ())}
        # As typed, a seed may be a word such as `last`.
        others = (words for name, words in options_in(discovered.pytest_args) if name not in pinned)
        self._typed = (*(word for words in others for word in words), *pinned.values())
        # A typed seed that is no number may be a secret, such as a wallet's seed phrase.
        typed = dict(options_in(discovered.pytest_args))
        known = [n for n in pinned if n not in typed or _NUMBER.fullmatch(pinned[n], len(n) + 1)]
        known += dict(options_in(discovered.found.forwarded))
        options = (*settings.record_options, *known)
        harmless = OptionFilter(engine.secrets, options, discovered.found.choices)
        self._pytest_args = harmless.recorded(self._typed)
        portable = portable_variables(
            engine.pool.launcher.interpreter.environment, settings.record_env
        )
        self._variables = harmless_variables(portable, settings.record_env, engine.secrets)
        self._hidden_variables = tuple(name for name in portable if name not in self._variables)
        # The shell that a command is pasted into will lack these.
        words = [f"{name}={value}" for name, value in self._variables.items() if name in os.environ]
        self._env = ["env", *words] if words and os.name == "posix" else []

    @property
    def start(self) -> list[str]:
        """The words that, followed by a test's id, run that test as the engine does."""
        request, stated = self._request, self._request.settings
        words = [*self._env, *request.program, *request.job_arguments()]
        if "seed" in stated or self._engine.settings.seed is None:
            words += ["--seed", str(self._engine.seed)]
        if request.project.is_elsewhere:
            words += ["--root", os.path.relpath(request.project.root)]
        words += [f"--no-{name}" for name in ("fork", "reset") if stated.get(name) is False]
        for name in ("isolation", "on_leak", "leak_baseline", "expected_failures"):
            if value := stated.get(name):
                words += [f"--{name.replace('_', '-')}", str(value)]
        if request.selection.only_expected_failures:
            words.append("--only-expected-failures")
        if "test_timeout" in stated:
            words += ["--test-timeout", f"{stated['test_timeout']:g}"]
        words += [f"--plugin-seed={name}={seed}" for name, seed in self._seeds.items()]
        if self._dist == "each":
            words.append("--dist=each")
        if self._dist == "each" or self._seeds:  # Only several workers have a `workerinput`.
            words.append(f"-j{self._engine.pool.slots}")
        # What the suite was not given then, it must not be given now.
        apart = set(self._engine.discovered.found.clashes).difference(dict(options_in(self._typed)))
        words = [f"--runner-{w[2:]}" if w.partition("=")[0] in apart else w for w in words]
        return [*words, "--", *self._pytest_args] if self._pytest_args else words

    def as_shown(self, text: str) -> str:
        """Gives a command back the values that its user has typed, unless the log may be public."""
        recorded, typed = self._pytest_args, as_typed(self._typed, self._engine.secrets)
        is_private = recorded != typed and not os.environ.get("CI")
        return text.replace(for_the_shell(recorded), for_the_shell(typed)) if is_private else text

    def next_step(self, report_dir: Path, victim: str, diagnosis: Diagnosis) -> str:
        if diagnosis.is_renamed:
            return command_line(self.start, [self._target(without_parameters(victim))])
        if diagnosis.culprits or not diagnosis.is_cut_short:
            return self.showing(victim, diagnosis)
        report = from_cwd(str(report_dir), os.getcwd())
        return for_the_shell(
            [*self._request.program, "bisect", self._target(victim), "--from", report]
        )

    def showing(self, victim: str, diagnosis: Diagnosis) -> str:
        """Returns a command that shows the order dependence, or an empty text without culprits."""
        if not diagnosis.culprits:
            return ""
        steps = (*diagnosis.order, victim)
        program = self._request.program
        start = self.start
        targets = list(map(self._target, steps))
        if len({TestId.parse(step).file for step in steps}) > 1:
            # The runner would give each file a process of its own.
            pytest = [program[0] if len(program) > 1 else "python", "-m", "pytest"]
            return for_the_shell([*self._env, *pytest, *targets, *self._pytest_args])
        more = []
        if not diagnosis.reset and "--no-reset" not in start:
            more.append("--no-reset")
        is_isolated = self._engine.settings.isolation in WITHIN_A_FILE
        if diagnosis.is_own_doing and is_isolated and diagnosis.verdict is Verdict.BRITTLE:
            more += ["--isolation", "file"]
        return command_line(start, more + targets)

    def recipe(self) -> Recipe:
        engine, request, project = self._engine, self._request, self._request.project
        config, keyword = request.config, request.selection.keyword
        if config and layers.is_file_name(config):
            config = f"./{Path(os.path.relpath(config)).as_posix()}"
        is_stated = request.root or project.is_elsewhere
        cores, jobs = request.running.threads_as_on or (usable_cores(), engine.jobs)
        return Recipe(
            config=config,
            root=Path(os.path.relpath(project.root)).as_posix() if is_stated else None,
            profile=request.profile,
            jobs=jobs,
            cores=cores,
            pytest_args=(
                *([] if keyword is None else ["-k", engine.secrets.mask_in_name(keyword)]),
                *self._pytest_args,
            ),
            variables=self._variables,
            hidden_variables=self._hidden_variables,
            plugin_seeds=self._seeds,
            dist=self._dist,
            device_name=engine.hardware.found.name if engine.hardware.found else "",
            platform=sys.platform,
            is_isolation_stated="isolation" in engine.settings.stated,
            machine=describe_machine(project.home, engine.hardware.name),
            **{name: getattr(engine.settings, name) for name in RECORDED_SETTINGS},
        )

    def _target(self, test_id: str) -> str:
        return as_target(test_id, self._engine.setup.template.rootdir, os.getcwd())
