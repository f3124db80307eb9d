"""The time that jobs on an accelerator spend on tests which never use it."""

from collections import defaultdict

from testrunner.audit.runs import Runs
from testrunner.model.results import DeviceUse
from testrunner.support.records import frozen


@frozen
class JobWaste:
    job: str
    seconds: float  # The time of all its tests.
    wasted_seconds: float
    # The time of tests that were not measured, or that start processes, whose use is not seen.
    doubtful_seconds: float


@frozen
class ClassWaste:
    id: str
    wasted_seconds: float  # The sum over all jobs.
    tests: int
    tests_on_host: int  # Those of its tests that use only the CPU.


@frozen
class Waste:
    jobs: list[JobWaste]
    classes: list[ClassWaste]  # The most wasteful first.


def measure(runs: Runs) -> Waste:
    by_job: defaultdict[str, dict[DeviceUse, float]]
    by_job = defaultdict(lambda: dict.fromkeys(DeviceUse, 0.0))
    classes = []
    for class_id, observations in runs.classes():
        on_cards = [each for each in observations if each.report.job.device not in (None, "cpu")]
        for each in on_cards:
            by_job[str(each.report.job)][each.device_use] += each.seconds
        if on_host := [each for each in on_cards if each.device_use is DeviceUse.NONE]:
            seconds = round(sum(each.seconds for each in on_host), 3)
            tests = len({each.id for each in on_cards})
            tests_on_host = len({each.id for each in on_host})
            classes.append(ClassWaste(class_id, seconds, tests, tests_on_host))
    jobs = []
    for job, times in by_job.items():
        doubtful = times[DeviceUse.PROCESSES] + times[DeviceUse.UNKNOWN]
        figures = (sum(times.values()), times[DeviceUse.NONE], doubtful)
        jobs.append(JobWaste(job, *(round(figure, 3) for figure in figures)))
    return Waste(jobs, sorted(classes, key=lambda each: (-each.wasted_seconds, each.id)))
