"""Time and the controller's memory as a suite grows, and how fast its page opens.

    python benchmarks/scale.py [FILES ...]

Each file has 250 empty tests. The page is opened in Chromium, if there is one.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(CHECKOUT / "tests"))

from browser import browser  # noqa: E402

TESTS = "".join(f"    def test_some_operator_{n}_cpu_float32(self): pass\n" for n in range(25))
SOURCE = "".join(f"class TestKind{n}:\n{TESTS}" for n in range(10))


def measure(top, *words):
    start, peak = time.monotonic(), 0
    command = [sys.executable, CHECKOUT / "run_tests.py", *words]
    process = psutil.Popen(command, cwd=top, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    assert process.returncode == 0, words
    print(f"  {words[0]}: {time.monotonic() - start:.1f} s, {peak / 1e6:.0f} MB", flush=True)


def main(sizes):
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            top = Path(name)
            for number in range(size):
                (top / f"test_file_{number}.py").write_text(SOURCE)
            print(f"{size} files, {size * 250} tests")
            measure(top, "-j", "auto", "--report-dir", "run")
            measure(top, "plan", "--shards", "16")
            measure(top, "merge", "run", "--report-dir", "merged")
            measure(top, "trends")
            measure(top, "report", "merged", "--html", "page.html")
            if shutil.which("chromedriver"):
                with browser() as page:
                    start = time.monotonic()
                    page.open(top / "page.html")
                    assert len(page.texts("#rows tr")) == 200
                    megabytes = (top / "page.html").stat().st_size / 1e6
                    print(
                        f"  the page, {megabytes:.1f} MB, opens in {time.monotonic() - start:.2f} s"
                    )


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [80, 400, 800])
