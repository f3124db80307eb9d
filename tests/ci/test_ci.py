"""`ci` and `--shard auto`."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest
import yaml
from harness import CHECKOUT, FAILING, PASSING
from standin import SBATCH

from testrunner.ci.shard_index import detect
from testrunner.errors import UsageError

JOBS = """
    ci:
      install: "true"
      jobs:
        - {config: trunk, shards: 3}
        - {config: periodic, device: cuda, runner: [self-hosted, "it's"], image: "a/b:1",
           target_time: 60}
"""


@pytest.fixture
def repository(project):
    search = (project.path / "bin", os.path.dirname(sys.executable), os.environ["PATH"])
    project.variables.update(PATH=os.pathsep.join(map(str, search)), PYTHONPATH=str(CHECKOUT))
    project.write({"testrunner.yaml": JOBS}, **{f"test_{n}": PASSING for n in "abc"})
    project.execute(["git", "init"]).expect(0)
    return project


def commit(project):
    git = ["git", "-c", "user.name=test", "-c", "user.email="]
    project.execute([*git, "commit", "--allow-empty", "-m", "next"]).expect(0)
    return project.execute(["git", "rev-parse", "HEAD"]).stdout[:12]


def run_steps(project, workflow, job, **variables):
    names = ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_ENV")
    variables.update(workflow["env"], **{name: str(project.path / name) for name in names})
    shell, runs = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c"], []
    project.write({"GITHUB_ENV": b""})
    for command in (step["run"] for step in job["steps"] if "run" in step):
        runs.append(project.execute([*shell, command], **variables))
        variables.update(line.split("=") for line in project.read("GITHUB_ENV").splitlines())
    return runs


def run_workflow(project, name):
    """Each job's shell steps in order. One directory stands in for artifacts and caches."""
    workflow = yaml.safe_load(project.read(f".github/workflows/{name}"))
    plan, test, merge = list(workflow["jobs"].values())[:3]
    steps = partial(run_steps, project, workflow)
    project.write({"GITHUB_OUTPUT": b""})
    assert [step.expect(0) for step in steps(plan)]
    outputs = dict(line.split("=") for line in project.read("GITHUB_OUTPUT").splitlines())
    for shard in json.loads(outputs["shards"]):
        steps(test, SHARD=str(shard), SHARDS=outputs["count"])
    *_, merging, summary = steps(merge)
    return outputs, merging, summary.expect(0)


def test_a_workflow_takes_the_examples_through_plan_shards_and_merge(repository):
    for name in "abc":
        (repository.path / f"test_{name}.py").unlink()
    shutil.copytree(CHECKOUT / "examples", repository.path / "tests")
    repository.run("ci", "github").expect(0)
    outputs, merging, _ = run_workflow(repository, "testrunner-push.yml")
    assert outputs["shards"] == "[1, 2, 3]"
    assert merging.expect(0).lines[-1].startswith("PASSED: 14 passed")
    assert "14 passed" in repository.read("GITHUB_STEP_SUMMARY")


def test_an_interval_without_tests_passes(repository):
    repository.write({"testrunner.yaml": "ci: {jobs: [{config: periodic, shards: 1}]}"})
    repository.run("ci", "github").expect(0)
    run_workflow(repository, "testrunner-periodic-8h.yml")[1].expect(0)
    assert "periodic on cpu: empty" in repository.read("GITHUB_STEP_SUMMARY")


def test_a_failure_names_the_commits_since_it_last_passed(repository):
    repository.run("ci", "github").expect(0)
    good = commit(repository)
    run_workflow(repository, "testrunner-push.yml")[1].expect(0)
    bad = commit(repository.write(test_b=FAILING))
    _, merging, summary = run_workflow(repository, "testrunner-push.yml")
    assert f"git log {good}..{bad}" in merging.expect(1).stdout
    assert f"git log {good}..{bad}" in repository.read("GITHUB_STEP_SUMMARY")
    assert "::error file=test_b.py,line=1,title=consistent%3A test_b.py" in summary.stdout
    assert (repository.path / "testrunner-ci/times.json").exists()


def test_a_pull_request_is_compared_with_the_main_branch_s_last_run(repository):
    def compare(name):
        run_workflow(repository, name)[1].expect(0)
        work = repository.path / "testrunner-ci"
        shutil.rmtree(work / "new", ignore_errors=True)
        shutil.copytree(work / "merged", work / "new" / "job.report")
        workflow = yaml.safe_load(repository.read(f".github/workflows/{name}"))
        return [run.code for run in run_steps(repository, workflow, workflow["jobs"]["diff"])]

    jobs = "ci: {jobs: [{config: pull, shards: 1}, {config: trunk, shards: 1}]}"
    slow = "class TestSlow:\n    ci_frequency = 'trunk'\n    def test_slow(self): pass"
    repository.write({"testrunner.yaml": jobs}, test_c=slow).run("ci", "github").expect(0)
    assert compare("testrunner-push.yml") == [0, 0]
    assert "whole=true" in repository.read("GITHUB_OUTPUT")
    assert compare("testrunner-pull.yml") == [0]
    repository.write(test_b="")
    assert compare("testrunner-pull.yml") == [1]
    assert "| test_b.py::test_it | no job has it |" in repository.read("GITHUB_STEP_SUMMARY")


def test_a_shard_with_a_time_limit_gets_a_deadline(repository):
    says = "import sys; print(*sys.argv)"
    settings = "ci: {command: [python, says.py], time_limit: 1790, jobs: [{config: trunk}]}"
    repository.write({"testrunner.yaml": settings}, says=says)
    for system in ("github", "jenkins", "slurm"):
        repository.run("ci", system).expect(0)
    workflow = yaml.safe_load(repository.read(".github/workflows/testrunner-push.yml"))
    test = workflow["jobs"]["test-trunk-cpu"]
    words = run_steps(repository, workflow, test, SHARD="1", SHARDS="3")[-1].stdout.split()
    assert (
        test["timeout-minutes"] == 30 and 1600 < int(words[words.index("--deadline") + 1]) <= 1680
    )
    assert "timeout(time: 30, unit: 'MINUTES')" in repository.read(
        "ci/jenkins/trunk-cpu.Jenkinsfile"
    )
    assert "--time=30" in repository.read("ci/slurm/trunk-cpu.sh")
    step = {"TESTRUNNER_STEP": "shard", "SLURM_ARRAY_TASK_ID": "2", "SHARDS": "3"}
    shard = repository.execute(["ci/slurm/trunk-cpu.sh"], SLURM_JOB_END_TIME="5", **step)
    assert "history-2.sqlite --deadline 1 " in shard.expect(0).stdout


def test_a_cache_has_at_most_ten_keys_and_an_array_a_thousand_shards(repository):
    jobs = ", ".join(f"{{config: trunk, name: j{n}, target_time: 60}}" for n in range(12))
    repository.write({"testrunner.yaml": f"ci: {{jobs: [{jobs}]}}"})
    repository.run("ci", "github").expect(0)
    steps = yaml.safe_load(repository.read(".github/workflows/testrunner-push.yml"))["jobs"]
    (cache,) = (s["with"] for s in steps["plan-j0"]["steps"] if "cache" in s.get("uses", ""))
    assert len([cache["key"].strip(), *cache["restore-keys"].split()]) == 10
    repository.run("ci", "slurm").expect(0)
    assert "--target-time 60 --shards 1000" in repository.read("ci/slurm/j0.sh")


@pytest.mark.parametrize("system", ["github", "jenkins", "slurm"])
def test_check_fails_on_stale_files(repository, system):
    repository.run("ci", system, "--check").expect(1)
    written = [line.split()[1] for line in repository.run("ci", system).expect(0).lines]
    assert len(written) == 5 and "17 */4 * * *" in repository.read(written[1])
    repository.write({written[0]: repository.read(written[0]).replace("\n", "\r\n").encode()})
    repository.run("ci", system, "--check").expect(0)
    repository.write({"testrunner.yaml": "ci: {jobs: [{config: trunk}], install: 'true'}"})
    assert written[1] in repository.run("ci", system, "--check").expect(1).stderr
    assert f"Removed {written[1]}" in repository.run("ci", system).expect(0).stdout
    assert (
        "not written by this"
        in repository.write({written[0]: "mine"}).run("ci", system).expect(2).stderr
    )


@pytest.mark.needs_actionlint
@pytest.mark.parametrize(
    "settings", ["", JOBS.replace('"it\'s"', "linux") + "      time_limit: 90"]
)
def test_actionlint_passes(repository, settings):
    repository.write({"testrunner.yaml": settings}).run("ci", "github").expect(0)
    assert subprocess.run(["actionlint"], cwd=repository.path).returncode == 0


@pytest.mark.needs_actionlint
def test_the_projects_own_workflow_passes_actionlint(project):
    project.execute(["actionlint", CHECKOUT / ".github" / "workflows" / "tests.yml"]).expect(0)


def test_workflows_keep_to_what_github_and_docker_need(repository):
    pull = "        - {config: pull, device: xpu, image: x}\n"
    jobs = JOBS + pull + "        - {config: trunk, device: xpu}"
    repository.write({"testrunner.yaml": jobs}).run("ci", "github").expect(0)
    workflow = yaml.safe_load(repository.read(".github/workflows/testrunner-pull.yml"))
    plan, test, *_ = workflow["jobs"].values()
    (cache,) = (step["with"] for step in plan["steps"] if "cache" in step.get("uses", ""))
    lenders = ("pull-xpu", "trunk-xpu", "trunk-cpu", "periodic-cuda")
    assert cache["restore-keys"].split() == [f"testrunner-{name}." for name in lenders]
    assert "merge_group" in workflow["on"]
    assert test["container"]["options"] == "--device /dev/dri --shm-size=2g"
    daily = repository.read(".github/workflows/testrunner-periodic-daily.yml")
    assert "--target-time 60 --shards 256" in daily
    repository.run("ci", "jenkins").expect(0)
    pipeline = repository.read("ci/jenkins/pull-xpu.Jenkinsfile")
    assert "/dev/dri --shm-size=2g" in pipeline and "--group-add %g\\' /dev/dri/*" in pipeline
    assert "'HOME=' + pwd(tmp: true)" in pipeline


@pytest.mark.parametrize(
    ("system", "job", "cause"),
    [
        ("github", "shards: 300", "at most 256"),
        ("slurm", "device: cuda, hardware: multi-device-generic", "add a device_count"),
    ],
)
def test_a_job_that_its_system_cannot_run_is_refused(repository, system, job, cause):
    repository.write({"testrunner.yaml": f"ci:\n  jobs: [{{config: pull, {job}}}]"})
    error = repository.run("ci", system).expect(2).stderr
    assert "testrunner.yaml:2" in error and cause in error


def test_the_slurm_script_ends_as_its_merge_does(repository):
    repository.write({"bin/sbatch": SBATCH}).run("ci", "slurm").expect(0)
    (repository.path / "bin/sbatch").chmod(0o755)
    assert "PASSED: 3 passed" in repository.execute(["ci/slurm/trunk-cpu.sh"]).expect(0).stdout
    repository.write(test_b=FAILING).execute(["ci/slurm/trunk-cpu.sh"]).expect(1)
    assert "Newly failing (1)" in repository.read(".testrunner/ci/trunk-cpu/merged/report.html")


def test_only_a_job_that_names_a_queue_gets_one(repository):
    jobs = "ci: {jobs: [{config: pull}, {config: trunk, queue: TEST_QUEUE}]}"
    repository.write({"testrunner.yaml": jobs}).run("ci", "jenkins").expect(0)
    pull, trunk = (repository.read(f"ci/jenkins/{c}-cpu.Jenkinsfile") for c in ("pull", "trunk"))
    assert "--queue" not in pull and "--shard " not in trunk
    assert trunk.count('--queue env:TEST_QUEUE --build "$BUILD"') == 2
    assert "credentialsId: 'TEST_QUEUE'" in trunk and "BUILD=${env.BUILD_TAG}/trunk-cpu" in trunk


def test_wrong_jobs(repository):
    for jobs, complaint in {
        "{config: trunc}": "testrunner.yaml:1: unknown config 'trunc'; did you mean 'trunk'",
        "{device: cpu}": "testrunner.yaml:1: a job needs a config",
        "{config: pull, queue: 'redis://host'}": "must be the name of a variable",
        "{config: pull, name: 'a; rm'}": "name must be letters",
    }.items():
        repository.write({"testrunner.yaml": f"ci: {{jobs: [{jobs}]}}"})
        assert complaint in repository.run("ci", "github").expect(2).stderr


SLURM = "SLURM_ARRAY_TASK_"


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"CI_NODE_INDEX": "2", "CI_NODE_TOTAL": "3"}, None),
        ({"CIRCLE_NODE_INDEX": "1", "CIRCLE_NODE_TOTAL": "3"}, None),
        ({"BUILDKITE_PARALLEL_JOB": "1", "BUILDKITE_PARALLEL_JOB_COUNT": "3"}, 3),
        ({"TEST_SHARD_INDEX": "1", "TEST_TOTAL_SHARDS": "3", "CI_NODE_INDEX": "1"}, None),
        ({"JOB_COMPLETION_INDEX": "1"}, 3),
        ({f"{SLURM}ID": "1", f"{SLURM}MIN": "0", f"{SLURM}COUNT": "3"}, None),
        ({f"{SLURM}ID": "3", f"{SLURM}MIN": "1", f"{SLURM}STEP": "2", f"{SLURM}COUNT": "3"}, None),
    ],
)
def test_each_system_tells_the_second_of_three(variables, count):
    assert detect(variables, count) == (2, 3)


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"JOB_COMPLETION_INDEX": "1"},
        {"CI_NODE_INDEX": "0", "CI_NODE_TOTAL": "3"},
        {"CIRCLE_NODE_INDEX": "x", "CIRCLE_NODE_TOTAL": "3"},
        {f"{SLURM}ID": "2", f"{SLURM}MIN": "1", f"{SLURM}MAX": "7", f"{SLURM}COUNT": "3"},
    ],
)
def test_a_doubtful_index_is_refused(variables):
    with pytest.raises(UsageError, match="--shard auto"):
        detect(variables, None)


def test_shard_auto_on_the_command_line(repository):
    bazel = {"TEST_SHARD_INDEX": "2", "TEST_TOTAL_SHARDS": "3", "TEST_SHARD_STATUS_FILE": "status"}
    run = repository.run("--shard", "auto", **bazel).expect(0)
    assert (run.results["shard"], repository.read("status")) == ([3, 3], "")
    run = repository.run("--shard", "auto", "2", JOB_COMPLETION_INDEX="0").expect(0)
    assert run.results["shard"] == [1, 2]
