"""From a save to its result under `watch`, against a pytest command; and what 200 saves leave.

Without a DIRECTORY, a project of one test that imports torch is made. EDITED gets a comment more
at each save, and is put back at the end. Linux only.
"""

import argparse
import itertools
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from common import PYTEST, RUNNER, alternate, timed

TEST = "import torch, model\n\ndef test_it():\n    assert model.double(torch.ones(1)) == 2\n"
MODEL = "def double(x):\n    return 2 * x\n"


class Watching:
    def __init__(self, directory, edited, selection):
        self.edited, self.original, self.numbers = edited, edited.read_bytes(), itertools.count()
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        self.process = psutil.Popen(
            [*RUNNER, "watch", "-j", "auto", *selection], cwd=directory, **streams
        )
        self.read_to("Watching")

    def read_to(self, *starts):
        for line in self.process.stdout:
            if line.startswith(starts):
                return line
        sys.exit("watch has ended")

    def settle(self):
        """Until all its processes are idle, as they are while a person types."""
        before = None
        while True:
            now = 0.0
            for process in self.processes():
                with suppress(psutil.Error):
                    now += sum(process.cpu_times()[:2])
            if before is not None and abs(now - before) < 0.04:
                return
            before = now
            time.sleep(0.4)

    def save(self):
        start = time.perf_counter()
        self.edited.write_bytes(self.original + f"# {next(self.numbers)}\n".encode())
        if not self.read_to("PASSED", "FAILED", "Watching").startswith("PASSED"):
            sys.exit("a save has run nothing, or failed")
        seconds = time.perf_counter() - start
        self.read_to("Watching")
        return seconds

    def save_at_rest(self):
        self.settle()
        seconds = self.save()
        self.settle()
        return seconds

    def processes(self):
        return [self.process, *self.process.children(recursive=True)]

    def footprint(self):
        self.settle()
        sizes = [process.memory_full_info().pss / 1e6 for process in self.processes()]
        descriptors = sum(process.num_fds() for process in self.processes())
        return (
            f"{len(sizes)} processes, {descriptors} descriptors, {sum(sizes):.0f} MB, "
            f"of which the controller has {sizes[0]:.1f}"
        )

    def close(self):
        self.process.send_signal(signal.SIGINT)
        self.process.communicate()
        self.edited.write_bytes(self.original)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("test", nargs="?", default="test_model.py")
    parser.add_argument("--edited", help="default: the test file")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--endurance", action="store_true")
    args = parser.parse_args()
    with ExitStack() as cleanup:
        if (directory := args.directory) is None:
            directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            (directory / "test_model.py").write_text(TEST)
            (directory / "model.py").write_text(MODEL)
        watching = Watching(directory, directory / (args.edited or args.test), [args.test])
        cleanup.callback(watching.close)
        if args.endurance:
            for number in range(1, 201):
                watching.save()
                if number in (10, 100, 200):
                    print(f"after {number} saves: {watching.footprint()}", flush=True)
            return
        contestants = {
            "watch": watching.save_at_rest,
            "pytest": lambda: timed([*PYTEST, "-q", args.test], directory),
        }
        medians = alternate(contestants, args.rounds)
        print(f"  {medians['pytest'] / medians['watch']:.1f} times as fast")


if __name__ == "__main__":
    main()
