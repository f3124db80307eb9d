"""Whether two copies of a file's tests can run at once, as far as their source shows.

That is a guess, so only a search for culprits uses it. Trials that decide a run take turns.
"""

import os
import re
from pathlib import Path

from testrunner.execution.worker_setup import WorkerSetup
from testrunner.model.units import Unit
from testrunner.support.source.source_imports import imported_names
from testrunner.support.source.source_text import read_source

# Signs of anything at which two processes could collide. A false alarm costs only time.
_OUTSIDE_THE_PROCESS = re.compile(
    r"\bopen\(|\.(?:write|touch|save|to_|dump\(|mkdir|makedirs|unlink|bind|connect)"
    r"|shutil|sqlite|socket|subprocess|multiprocessing|distributed|filelock|shared_memory|http"
    r"|os\.(?:system|remove|rename|replace|popen|open|symlink)|cuda|xpu|\bmps|sleep\("
    r"|xdist_group"
)
_MOST_FILES = 50


def can_overlap(setup: WorkerSetup, unit: Unit) -> bool:
    if unit.serial or setup.template.job.device not in (None, "cpu"):
        return False
    top = Path(setup.template.rootdir)
    return all(_is_self_contained(top / file, top) for file in unit.imports or [unit.file])


def _is_self_contained(path: Path, top: Path) -> bool:
    """Search the file, its conftests and the project's modules that they import for such signs."""
    directories = [parent for parent in path.parents if parent.is_relative_to(top)]
    waiting = [path, *(directory / "conftest.py" for directory in directories)]
    seen = set(waiting)
    while waiting:
        file = waiting.pop()
        source = read_source(str(file))
        if _OUTSIDE_THE_PROCESS.search(source) or len(seen) > _MOST_FILES:
            return False
        for name in imported_names(source):
            stem = name.strip(".").replace(".", os.sep)
            for base in (file.parent, *directories, top / "src"):
                modules = {base / f"{stem}.py", base / stem / "__init__.py"} - seen
                found = [module for module in modules if module.is_file()]
                waiting += found
                seen.update(found)
    return True
