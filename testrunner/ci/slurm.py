"""A script for each job that plans it, and submits an array of shards and a dependent merge."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from testrunner.ci.jobs import Scheduled, each_file
from testrunner.ci.steps import HEADER, Steps
from testrunner.errors import UsageError

DIRECTORY = "ci/slurm"
PATTERN = "*.sh"

_MOST_SHARDS = 1000  # The highest index of an array, with the default MaxArraySize.
# SQLite's locks cannot be trusted on a network's disk.
_OWN_HISTORY = '--history "$WORK/history-$SHARD.sqlite"'

_SCRIPT = """#!/usr/bin/env bash
# {header}
# Run it from the top of a checkout that the nodes share, in the environment of the tests.
# Its arguments go to sbatch. It waits for the merge, and ends with that one's exit code.
{crontab}set -euo pipefail
# Never inherited: on many clusters this variable names the user's own storage.
export WORK="$PWD/.testrunner/ci/{name}"

case "${{TESTRUNNER_STEP:-}}" in
plan)
{plan}
  ;;
shard)
  SHARD=$SLURM_ARRAY_TASK_ID
  ENDS_AT=${{SLURM_JOB_END_TIME:-{ends_at}}}
{shard}
  ;;
merge)
{merge}
  ;;
*)
  mkdir -p "$WORK"
  rm -rf "$WORK/shards" "$WORK/merged"
  TESTRUNNER_STEP=plan {inside}bash "$0"
  SHARDS=$(cat "$WORK/count")
  export SHARDS
{build}  again={inside_word}"bash $(printf %q "$0")"
  array=$(TESTRUNNER_STEP=shard sbatch --parsable --job-name={name} --array="1-$SHARDS" \\
    --export=ALL --output="$WORK/shard-%a.log" {resources}"$@" --wrap="$again")
  status=0
  TESTRUNNER_STEP=merge sbatch --wait --job-name={name}-merge --export=ALL \\
    --dependency="afterany:${{array%%;*}}" --output="$WORK/merge.log" \\
    {helper}"$@" --wrap="$again" || status=$?
  cat "$WORK/merge.log"
  exit "$status"
  ;;
esac
"""


def files(jobs: Sequence[Scheduled], steps: Steps) -> Iterator[tuple[str, str]]:
    steps = replace(steps, most_shards=_MOST_SHARDS)
    for name, job, cron in each_file(jobs):
        yield f"{DIRECTORY}/{name}.sh", _script(name, job, steps, cron)


def _script(name: str, job: Scheduled, steps: Steps, cron: str) -> str:
    def words(options: list[str]) -> str:
        return "".join(f"{shlex.quote(option)} " for option in options)

    def partition(labels: tuple[str, ...]) -> list[str]:
        return [f"--partition={','.join(labels)}"] if labels else []

    def indented(commands: str) -> str:
        return "\n".join(f"  {line}" for line in commands.splitlines())

    has_queue = bool(steps.queue(job))
    device = job.job.device
    image = job.stated.image
    cards = [f"--gres=gpu:{job.job.device_count}"] if device in ("cuda", "rocm", "xpu") else []
    if cards and job.job.device_count < 2 and any("multi-device" in k for k in job.job.hardware):
        raise UsageError(
            f"{job.stated.place}: the job {job.name} is for several devices, and Slurm gives only "
            "as many as it is asked for; add a device_count"
        )
    minutes = steps.minutes(job)
    limit = [f"--time={minutes}"] if minutes else []
    drivers = {"cuda": ["--nv"], "rocm": ["--rocm"]}.get(str(device), [])
    source = image if "://" in image or image.endswith(".sif") else f"docker://{image}"
    inside = words(["apptainer", "exec", *drivers, source]) if image else ""
    return _SCRIPT.format(
        header=HEADER,
        crontab=f"# Its times in a crontab: {cron}\n" if cron else "",
        name=name,
        plan=indented(f'{steps.plan(job)}{steps.count} > "$WORK/count"'),
        ends_at=steps.ends_at(job) if minutes else "",
        shard=indented(steps.shard(job, may_be_limited=True, more=_OWN_HISTORY)),
        merge=indented(steps.merge_and_report(job)),
        build=f'  BUILD="{name}-$(hostname)-$$-$(date +%s)"\n  export BUILD\n' if has_queue else "",
        inside=inside,
        inside_word=shlex.quote(inside) if inside else "",
        resources=words(partition(job.stated.runner or steps.ci.runner) + cards + limit),
        helper=words(partition(steps.ci.runner)),
    )
