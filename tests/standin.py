"""Stand-ins for a PyTorch checkout."""

import re
import sys
from xml.etree import ElementTree

INI = "[pytest]\naddopts = --tb=native --capture=sys --assert=plain"
SCRIPT = """
import os, sys
from torch.testing._internal.common_utils import TestCase, run_tests

class TestIt(TestCase):
    def test_it(self):
        {body}

if __name__ == "__main__":
    {block}
"""


def script(body="pass", block="run_tests()"):
    return SCRIPT.format(body=body, block=block)


def light(**bodies):
    """A script without torch, which starts much sooner. Each keyword is a test."""
    tests = "".join(f"    def {name}(self):\n        {body}\n" for name, body in bodies.items())
    head = "import os, sys, time, unittest\nclass TestIt(unittest.TestCase):\n"
    return f"{head}{tests}if __name__ == '__main__':\n    unittest.main()"


def fake_torch(backends=("gloo",), gpus=0, lapack=True, cuda=None, hip=None, capability=9):
    """What the runner asks of a build that this machine lacks. Put `site` on PYTHONPATH."""
    answers = [f"is_{b}_available=lambda: {b in backends}" for b in ("mpi", "nccl", "gloo", "ucc")]
    return {
        "site/torch/__init__.py": f"""
            from types import SimpleNamespace as N
            distributed = N(is_available=lambda: {bool(backends)}, {", ".join(answers)})
            version, _C = N(cuda={cuda!r}, hip={hip!r}), N(has_lapack={lapack})
            cuda = N(
                init=lambda: None,
                is_available=lambda: {gpus > 0},
                device_count=lambda: {gpus},
                get_device_properties=lambda _: N(major={capability}, minor=0, total_memory=2**36),
            )
            __version__ = "0"
        """
    }


def planned(run):
    """The names that `--dry-run` prints, and whether each is serial."""
    plan = run.expect(0).stderr.partition("Name: tests to run")[2].partition("Name: excluded")[0]
    halves = zip(plan.split("Parallel tests"), (True, False), strict=True)
    return {n: s for text, s in halves for n in re.findall(r"^    (\S+) \d+/\d+$", text, re.M)}


def cases(project, source="python-pytest"):
    """(directory, file, class, name, the children's tags) for each case that CI would collect."""
    return sorted(
        (path.parent.name, *map(case.get, ("file", "classname", "name")), [c.tag for c in case])
        for path in (project.path / "test" / "test-reports" / source).glob("*/*.xml")
        for case in ElementTree.parse(path).iter("testcase")
    )


# Runs a job's tasks at once, one after another.
SBATCH = f"""#!{sys.executable}
import os, subprocess, sys
options = dict(word.split("=", 1) for word in sys.argv if "=" in word)
last = int(options.get("--array", "1-1").split("-")[1])
for index in map(str, range(1, last + 1)):
    with open(options["--output"].replace("%a", index), "w") as log:
        variables = {{**os.environ, "SLURM_ARRAY_TASK_ID": index}}
        code = subprocess.call(["sh", "-c", options["--wrap"]], env=variables, stdout=log)
print(7)
sys.exit(code if "--wait" in sys.argv and options["--dependency"] == "afterany:7" else 0)
"""
