"""The jobs in the settings, with what each selects and when it runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from testrunner.errors import UsageError, blaming
from testrunner.metadata import Frequency, Hardware
from testrunner.selection import Job
from testrunner.settings import layers
from testrunner.settings.ci import CiJob
from testrunner.settings.project import Project
from testrunner.support.records import frozen

_CONFIGS = ("pull", "trunk", "periodic")
_MULTI = (str(Hardware.MULTI_DEVICE_GENERIC), str(Hardware.MULTI_DEVICE_SPECIFIC))

# The jobs of a project that lists none. Only those on the CPU run on machines that everyone has.
DEFAULT_CPU_JOBS = tuple(CiJob(config, device="cpu") for config in _CONFIGS)
USUAL = (
    *DEFAULT_CPU_JOBS,
    *(CiJob(config, device="cuda") for config in _CONFIGS),
    *(CiJob(config, device="cuda", device_count=8, hardware=_MULTI) for config in _CONFIGS),
)
# The times avoid the full hour, when schedulers are busiest, and one another.
CRON = {
    Frequency.PERIODIC_4H: "17 */4 * * *",
    Frequency.PERIODIC_8H: "37 1-23/8 * * *",
    Frequency.PERIODIC_DAILY: "23 3 * * *",
    Frequency.PERIODIC_WEEKLY: "43 6 * * 6",
}
_USUAL_SHARDS = 3


@frozen
class Scheduled:
    name: str
    job: Job
    triggers: tuple[str, ...]
    stated: CiJob

    def repeats(self, other: "Scheduled") -> bool:
        """Whether a test that both take runs twice for one commit on one kind of device."""
        is_together = not set(self.triggers).isdisjoint(other.triggers)
        return is_together and self.job.device == other.job.device

    @property
    def intervals(self) -> list[Frequency]:
        return [frequency for frequency in CRON if frequency in self.job.frequencies]

    def at(self, interval: Frequency) -> "Scheduled":
        """The job as it runs at one interval. A job that takes other tiers too runs whole."""
        if len(self.intervals) < len(self.job.frequencies):
            return self
        return replace(self, stated=replace(self.stated, frequencies=(interval,)))

    @property
    def timers(self) -> list[Frequency]:
        is_periodic = self.intervals and len(self.intervals) == len(self.job.frequencies)
        timers = self.intervals if is_periodic else [Frequency.PERIODIC_DAILY]
        return timers if "schedule" in self.triggers else []

    @property
    def arguments(self) -> list[str]:
        stated = self.stated
        words = ["--config", stated.config, "--device", str(self.job.device)]
        if stated.device_count:
            words += ["--device-count", str(stated.device_count)]
        words += [f"--hardware={kind}" for kind in stated.hardware]
        return words + [f"--frequency={frequency}" for frequency in stated.frequencies]

    @property
    def sizing(self) -> list[str]:
        if self.stated.target_time:
            return ["--target-time", f"{self.stated.target_time:g}"]
        return ["--shards", str(self.stated.shards or _USUAL_SHARDS)]


def resolve(stated: Sequence[CiJob], project: Project) -> list[Scheduled]:
    jobs: dict[str, Scheduled] = {}
    for entry in stated:
        fields = ("device", "device_count", "hardware", "frequencies")
        given = {name: value for name in fields if (value := getattr(entry, name))}
        with blaming(entry.place, UsageError):
            settings = layers.resolve(project.profile, project.file, entry.config, given)
        device = settings.device or "cpu"
        count = settings.device_count or 1
        job = Job(entry.config, device, count, settings.frequencies, settings.hardware)
        name = entry.name or f"{entry.config}-{device}"
        if not entry.name and count > 1:
            name += f"-x{count}"
        if name in jobs:
            if entry.name:
                raise UsageError(f"{entry.place}: another job is named {name}")
            name += f"-{len(jobs) + 1}"
        jobs[name] = Scheduled(name, job, entry.triggers or (_trigger(job),), entry)
    return list(jobs.values())


def each_file(jobs: Sequence[Scheduled]) -> Iterator[tuple[str, Scheduled, str]]:
    """Yields a name, a job and a cron line, for systems with a file for each job and timer."""
    for job in jobs:
        if job.triggers != ("schedule",):
            yield job.name, job, ""
        for interval in job.timers:
            yield f"{job.name}-{interval.partition(':')[2]}", job.at(interval), CRON[interval]


def single(job: Job) -> Scheduled:
    return Scheduled(job.name, job, (_trigger(job),), CiJob(job.config or ""))


def _trigger(job: Job) -> str:
    tiers = {frequency for frequency in job.frequencies if not frequency.is_periodic}
    if not job.frequencies or job.takes_periodic:
        return "release" if tiers or not job.frequencies else "schedule"
    return "push" if Frequency.TRUNK in tiers else "pull"
