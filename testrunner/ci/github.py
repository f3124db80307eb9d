"""Workflows for GitHub Actions: for each job a plan, a matrix of shards, and a merge."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import yaml

from testrunner.ci.containers import docker_options
from testrunner.ci.jobs import CRON, Scheduled
from testrunner.ci.steps import HEADER, Steps
from testrunner.errors import UsageError

DIRECTORY = ".github/workflows"
PATTERN = "testrunner-*.yml"

_WORK = "testrunner-ci"
_HOSTED = ("ubuntu-latest",)
_MOST_SHARDS = 256  # Jobs in a matrix.
_MOST_FALLBACKS = 8  # Other jobs' caches. A cache takes ten keys, two of which are the job's own.
_BASE = "testrunner.base."  # Begins the keys of the main branch's reports.
_MATRIX = "import json, sys; print(json.dumps(list(range(1, int(sys.argv[1]) + 1))))"
_DISPATCH = {
    "inputs": {"pull_request": {"description": "Number of a pull request to try", "type": "string"}}
}

_ATTEMPT = "${{ github.run_id }}.${{ github.run_attempt }}"
_ALWAYS = {"if": "${{ !cancelled() }}"}

Mapping = dict[str, Any]


def files(jobs: Sequence[Scheduled], steps: Steps) -> Iterator[tuple[str, str]]:
    for job in jobs:
        if job.stated.shards > _MOST_SHARDS:
            raise UsageError(
                f"{job.stated.place}: {job.stated.shards} shards, but a GitHub matrix has at most "
                f"{_MOST_SHARDS} jobs"
            )
    steps = replace(steps, most_shards=_MOST_SHARDS)
    on_trunk = [job for job in jobs if {"push", "schedule"}.intersection(job.triggers)]
    events: dict[str, Mapping] = {
        "pull": {"pull_request": {}, "merge_group": {}},
        "push": {"push": {"branches": [steps.ci.branch]}},
        "release": {"push": {"tags": ["*"]}, "workflow_dispatch": {}},
    }
    workflows = [(name, on, [j for j in jobs if name in j.triggers]) for name, on in events.items()]
    for interval, cron in CRON.items():
        on = {"schedule": [{"cron": cron}], "workflow_dispatch": _DISPATCH}
        timed = [job.at(interval) for job in jobs if interval in job.timers]
        workflows.append((interval.replace(":", "-"), on, timed))
    for name, on, members in workflows:
        if members:
            workflow = _workflow(name, on, members, steps, on_trunk)
            text = yaml.dump(workflow, Dumper=_Dumper, sort_keys=False, width=400)
            yield f"{DIRECTORY}/{PATTERN.replace('*', name)}", f"# {HEADER}\n{text}"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _workflow(
    name: str, on: Mapping, jobs: Sequence[Scheduled], steps: Steps, on_trunk: Sequence[Scheduled]
) -> Mapping:
    workflow: Mapping = {
        "name": f"tests ({name})",
        "on": on,
        "permissions": {"contents": "read"},
        "defaults": {"run": {"shell": "bash"}},
        "env": {"WORK": _WORK},
    }
    if name == "pull":
        group = "${{ github.workflow }}-${{ github.ref }}"
        workflow["concurrency"] = {"group": group, "cancel-in-progress": True}
    parts = [_Job(job, steps, on_trunk, takes_pull_request="schedule" in on) for job in jobs]
    workflow["jobs"] = {key: value for part in parts for key, value in part.jobs().items()}
    if name in ("pull", "push") and any("push" in job.triggers for job in on_trunk):
        workflow["jobs"]["diff"] = parts[0].diff(jobs, is_on_trunk=name == "push")
    return workflow


class _Job:
    def __init__(
        self, job: Scheduled, steps: Steps, on_trunk: Sequence[Scheduled], takes_pull_request: bool
    ) -> None:
        """A pull request can read the caches of the jobs `on_trunk`, and of no other request."""
        self._job = job
        others = (other for other in on_trunk if other.name != job.name)
        self._fallbacks = sorted(
            others, key=lambda o: (o.job.device != job.job.device, "push" not in o.triggers)
        )[:_MOST_FALLBACKS]
        self._steps = steps
        self._takes_pull_request = takes_pull_request
        self._plan_job = f"plan-{job.name}"
        self._queue_env: Mapping = {}
        if name := steps.queue(job):
            # Each attempt is a build of its own.
            attempt = "${{ github.repository }}/${{ github.run_id }}.${{ github.run_attempt }}"
            build = f"{attempt}/{job.name}"
            self._queue_env = {name: _expression(f"secrets.{name}"), "BUILD": build}

    def jobs(self) -> Mapping:
        name = self._job.name
        return {
            self._plan_job: self._plan(),
            f"test-{name}": self._test(),
            f"merge-{name}": self._merge(),
        }

    def diff(self, jobs: Sequence[Scheduled], is_on_trunk: bool) -> Mapping:
        """Compares all these jobs with the main branch's last run, on a machine like this one's."""
        cache = {"path": f"{_WORK}/base", "key": _BASE + _ATTEMPT}
        download = {"pattern": "*.report", "path": f"{_WORK}/new"}
        fewer = "" if is_on_trunk else " --fewer-jobs"
        # With exit code 2 a run has ended early, which its own merge has reported.
        compare = (
            'if [ -d "$WORK/base" ]; then\n'
            f"  {self._steps.diff('base', 'new')}{fewer} "
            '--markdown "$GITHUB_STEP_SUMMARY" || [ "$?" = 2 ]\n'
            "fi\n"
        )
        steps = [
            *self._set_up(""),
            {"uses": "actions/cache/restore@v5", "with": {**cache, "restore-keys": _BASE}},
            {"uses": "actions/download-artifact@v7", "with": download},
            {"name": "Compare", "run": compare},
        ]
        if is_on_trunk:
            keep = (
                'mkdir -p "$WORK/new"\n'
                'count=$(find "$WORK/new" -name events.jsonl | wc -l)\n'
                f'if [ "$count" -eq {len(jobs)} ] && {self._steps.diff("new", "new")}; then\n'
                '  find "$WORK/new" -type f ! -name events.jsonl ! -name plan.json -delete\n'
                '  rm -rf "$WORK/base"\n'
                '  mv "$WORK/new" "$WORK/base"\n'
                '  echo "whole=true" >> "$GITHUB_OUTPUT"\n'
                "fi\n"
            )
            is_whole = _expression("!cancelled() && steps.keep.outputs.whole")
            steps.append({**_ALWAYS, "id": "keep", "name": "Keep a whole run", "run": keep})
            steps.append({"if": is_whole, "uses": "actions/cache/save@v5", "with": cache})
        needs = [f"merge-{job.name}" for job in jobs]
        return {"needs": needs, **_ALWAYS, **self._machine(()), "steps": steps}

    def _output(self, name: str) -> str:
        return f"needs.{self._plan_job}.outputs.{name}"

    def _machine(self, labels: tuple[str, ...], runs_tests: bool = False) -> Mapping:
        labels = labels or self._steps.ci.runner or _HOSTED
        machine: Mapping = {"runs-on": labels[0] if len(labels) == 1 else list(labels)}
        if image := self._job.stated.image:
            options = {"options": docker_options(self._job.job.device)} if runs_tests else {}
            machine["container"] = {"image": image, **options}
            machine["env"] = {"TESTRUNNER_IMAGE": image}
        return machine

    def _set_up(self, ref: str) -> Iterator[Mapping]:
        checkout: Mapping = {"persist-credentials": False}
        if ref:
            checkout["ref"] = ref
        yield {"uses": "actions/checkout@v5", "with": checkout}
        if self._job.stated.image:
            # The checkout belongs to another user there, and git would not name its commit.
            yield {"run": 'git config --global --add safe.directory "$PWD" || true'}
        else:
            yield {
                "uses": "actions/setup-python@v6",
                "with": {"python-version": self._steps.ci.python},
            }
        if self._steps.install:
            yield {"name": "Install", "run": self._steps.install}

    @property
    def _same_commit(self) -> str:
        """Pins the commit of the plan, as a pull request's head may move while its shards wait."""
        return _expression(self._output("commit")) if self._takes_pull_request else ""

    def _history(self, action: str, fallbacks: Sequence[Scheduled] = ()) -> Mapping:
        prefixes = [f"testrunner-{job.name}." for job in (self._job, *fallbacks)]
        cache = {"path": f"{_WORK}/history.sqlite", "key": prefixes[0] + _ATTEMPT}
        if action == "restore":
            cache["restore-keys"] = "\n".join(prefixes)
        return {"uses": f"actions/cache/{action}@v5", "with": cache}

    def _upload(self, what: str, *paths: str) -> Mapping:
        artifact = {
            "name": f"{self._job.name}.{what}",
            "path": "\n".join(f"{_WORK}/{path}" for path in paths),
            "overwrite": True,
        }
        return {"uses": "actions/upload-artifact@v6", "with": artifact}

    def _plan(self) -> Mapping:
        ref = "inputs.pull_request && format('refs/pull/{0}/head', inputs.pull_request) || ''"
        outputs = (
            f"count=$({self._steps.count})\n"
            "{\n"
            '  echo "count=$count"\n'
            f'  echo "shards=$(python -c {shlex.quote(_MATRIX)} "$count")"\n'
            '  echo "commit=$(git rev-parse HEAD)"\n'
            '} >> "$GITHUB_OUTPUT"\n'
        )
        planned = ["plan.json", "times.json"] if self._queue_env else ["plan.json"]
        return {
            **self._machine(()),
            "outputs": {
                n: _expression(f"steps.plan.outputs.{n}") for n in ("count", "shards", "commit")
            },
            "steps": [
                *self._set_up(_expression(ref) if self._takes_pull_request else ""),
                self._history("restore", self._fallbacks),
                {"id": "plan", "name": "Plan", "run": self._steps.plan(self._job) + outputs},
                self._upload("plan", *planned),
            ],
        }

    def _test(self) -> Mapping:
        shard = "${{ matrix.shard }}"
        variables = {"SHARD": shard, "SHARDS": _expression(self._output("count"))}
        variables.update(self._queue_env)
        matrix = {"shard": _expression(f"fromJSON({self._output('shards')})")}
        download = {"name": f"{self._job.name}.plan", "path": _WORK}
        limit: Mapping = {}
        first: list[Mapping] = []
        if minutes := self._steps.minutes(self._job):
            limit = {"timeout-minutes": minutes}
            first = [{"run": f'echo "ENDS_AT={self._steps.ends_at(self._job)}" >> "$GITHUB_ENV"'}]
        return {
            "needs": self._plan_job,
            **self._machine(self._job.stated.runner, runs_tests=True),
            **limit,
            "strategy": {"fail-fast": False, "matrix": matrix},
            "steps": [
                *first,
                *self._set_up(self._same_commit),
                {"uses": "actions/download-artifact@v7", "with": download},
                {"name": "Test", "env": variables, "run": self._steps.shard(self._job)},
                {"if": "always()", **self._upload(f"shard.{shard}", f"shards/{shard}")},
            ],
        }

    def _merge(self) -> Mapping:
        download = {"pattern": f"{self._job.name}.shard.*", "path": f"{_WORK}/shards"}
        report = f'{self._steps.report} --markdown "$GITHUB_STEP_SUMMARY" --annotations\n'
        fetch = {"uses": "actions/download-artifact@v7", "with": download}
        merge = {"name": "Merge", "run": self._steps.merge(self._job)}
        is_own = " && !inputs.pull_request" if self._takes_pull_request else ""
        return {
            # This runs after a failed plan too: a skipped required check would count as passed.
            "needs": [self._plan_job, f"test-{self._job.name}"],
            **_ALWAYS,
            **self._machine(()),
            "steps": [
                *self._set_up(self._same_commit),
                self._history("restore"),
                *([{**merge, "env": self._queue_env}] if self._queue_env else [fetch, merge]),
                {**_ALWAYS, "name": "Summary", "run": report},
                {**_ALWAYS, **self._upload("report", "merged")},
                {"if": _expression(f"!cancelled(){is_own}"), **self._history("save")},
            ],
        }


def _expression(text: str) -> str:
    return f"${{{{ {text} }}}}"
