"""Defines the options that only one command takes."""

from testrunner.cli.flags import Add, history, parse_shards, queue, root
from testrunner.support.quantities import parse_seconds, parse_whole


def of_list(add: Add) -> None:
    add("--why", help="say why each class is in or out")


def of_plan(add: Add) -> None:
    add("--shards", type=parse_shards, help="how many shards")
    add("--target-time", type=parse_seconds, help="as many as end within this time, up to --shards")
    add("--json", help="print the plan as JSON")
    add("--tests", help="add test ids; this imports the files")


def of_compare(add: Add) -> None:
    add("--json", help="print the differences as JSON")
    add("-v", "--verbose", dest="each_test", help="name every test")
    add("--report-dir", metavar="DIR", help="default: a new directory under .testrunner/reports")


def of_bisect(add: Add) -> None:
    add(
        "--from",
        dest="recorded",
        metavar="REPORT_DIR",
        help="take order and settings from that run (default: the file's order, without reset)",
    )
    add("--across-files", help="begin with the order of the suite, or of the PATHs, in one process")
    add("--json", help="print the answer as JSON")


def of_shuffle(add: Add) -> None:
    add(
        "--orders",
        type=parse_whole,
        default=2,
        help="random orders, by --seed, besides the usual and the reverse (default 2)",
    )
    add("--across-files", help="mix all files in one process, as plain pytest would have them")


def of_repro(add: Add) -> None:
    add("--until", metavar="TEST_ID", help="only what ran in that test's process, up to it")


def of_merge(add: Add) -> None:
    add("reports", nargs="*", metavar="REPORT_DIR", help="or a directory that holds them")
    queue(add)
    add(
        "--history", metavar="FILE", help="add the run to it, and say when each failure last passed"
    )
    add("--report-dir", metavar="DIR", help="default: a new directory under .testrunner/reports")
    add("--junitxml", "--junit-xml", metavar="FILE", help="also write the JUnit report here")
    add("--no-session", help="do not show the job to the suite's hooks, which needs its checkout")
    root(add)


def of_diff(add: Add) -> None:
    add("base", metavar="BASE", help="a report directory, or one that holds those of all jobs")
    add("new", metavar="NEW", help="the same, at the later commit")
    add("-v", "--verbose", dest="each_test", help="name every test")
    add("--json", help="print all as JSON")
    add("--markdown", metavar="FILE", help="also write it for a pull request")
    add(
        "--accept",
        metavar="ID",
        action="append",
        default=[],
        help="a test, class or file removed on purpose, besides the setting accepted_losses",
    )
    add("--fewer-jobs", help="count only the tests of BASE that the jobs of NEW would have taken")
    root(add)


def of_report(add: Add) -> None:
    add("report", nargs="?", metavar="REPORT_DIR", help="default: the last run here")
    add("--html", metavar="FILE", help="one page that needs nothing else")
    add("--markdown", metavar="FILE", help="a summary; with no option, it is printed")
    add("--base", metavar="REPORT_DIR", help="add to both what diff says against that run")
    add("--annotations", help="print the failures for GitHub Actions")
    add("--update-expected-failures", help="add to the list what failed, and drop what passed")
    add("--expected-failures", metavar="FILE", help="that list (default: the job's)")
    history(add)
    root(add)


def of_trends(add: Add) -> None:
    add("--json", help="print them as JSON")
    add("--import", dest="reports", nargs="+", metavar="REPORT_DIR", help="first add these runs")
    add(
        "--quarantine",
        metavar="FILE",
        help="list the tests in this file that now pass (default: disabled_tests)",
    )
    add("--export-quarantine", metavar="FILE", help="add the flaky tests to this disabled list")
    history(add)
    root(add)


def of_ci(add: Add) -> None:
    add("system", type=str.lower, choices=("github", "jenkins", "slurm"))
    add("--check", help="write nothing, and fail if the files are stale")
    root(add)


def of_audit(add: Add) -> None:
    add("-v", "--verbose", dest="each_class", help="list every class")
    add("--check", help="fail on a finding that is not in the baseline")
    add("--baseline", metavar="FILE", help="known findings")
    add("--update-baseline", help="make that file, or drop what is mended")
    add("--fix", help="write the labels that there is evidence for into the classes")
    add(
        "--from",
        dest="reports",
        nargs="+",
        action="extend",
        metavar="REPORT_DIR",
        help="take these runs as evidence, and list the tests that ran in none of them",
    )
    add("--csv", metavar="FILE", help="write the tracking sheet")
    add("--markdown", metavar="FILE", help="the same, with the progress of each owner")
    add("--json", help="print all as JSON")
    add(
        "--slow",
        type=parse_seconds,
        default=600.0,
        help="suggest periodic for a longer class (default 600)",
    )


def of_doctor(add: Add) -> None:
    add("--strict", help="fail on a warning too")
    add("--json", help="print the findings as JSON")


def of_lint(add: Add) -> None:
    add("paths", nargs="*", metavar="PATH", help="files and directories (default: the root)")
    root(add)
    add("--baseline", metavar="FILE", help="known findings, which are not reported")
    add("--update-baseline", help="write the findings to that file")
    add(
        "--format",
        type=str.lower,
        choices=("text", "github"),
        default="text",
        help="github prints annotations for GitHub Actions",
    )
