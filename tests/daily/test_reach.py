"""Which records vouch for a file, and which leave a doubt."""

import json
import random
import time
from dataclasses import replace

import pytest

from testrunner.history import uses
from testrunner.history.database import History
from testrunner.history.reach import Change, ChangeImpact
from testrunner.history.uses import Records, Use
from testrunner.support.disk.fingerprints import Fingerprints

pytestmark = pytest.mark.quick

TEST = "tests/test_norm.py"
MODULES = ("norm", "base", "other", "conftest", *(f"m{n}" for n in range(6)))


@pytest.fixture
def tree(project):
    return project.write(dict.fromkeys((TEST, "pkg/norm.py", "pkg/base.py", "pkg/other.py"), "#"))


def recorded(tree, *paths, file=TEST, **more):
    marks = Fingerprints(str(tree.path))
    read = {path: marks[path] for path in (file, *paths)}
    places = {place: marks.names_in(place) for place in ("", "tests", "pkg")}
    return Use(file, "job", "all", read, places, **more)


def reach(tree, records, *changed, touched=None, history=None):
    """Another test file imports each module that was there at the start."""
    others = recorded(tree, *(f"pkg/{name}.py" for name in MODULES), file="tests/test_other.py")
    known = Records(history or History(None, tree.path), "job", [*records, others])
    change = Change(changed, str(tree.path), {TEST, "tests/test_new.py"}, known, touched or {})
    return change.reach(TEST, TEST, ["all"])


@pytest.mark.parametrize(
    ("changed", "facts", "nearness"),
    [
        (TEST, {}, ChangeImpact.ITSELF),
        ("pkg/norm.py", {}, ChangeImpact.NAMESAKE),
        ("pkg/base.py", {}, ChangeImpact.USER),
        ("pkg/other.py", {}, ChangeImpact.NONE),
        ("pkg/other.py", {"starts_programs": True}, ChangeImpact.DOUBT),
        (
            "pkg/m1.py",
            {},
            ChangeImpact.DOUBT,
        ),  # It is new, though another file has imported it since.
        ("pkg/inner/__init__.py", {}, ChangeImpact.DOUBT),
        ("tests/test_new.py", {}, ChangeImpact.NONE),
        *(
            (path, {}, ChangeImpact.DOUBT)
            for path in ("pkg/conftest.py", "docs/a.md", "pkg/in.png", "uv.lock", "tools/gen.py")
        ),
    ],
)
def test_what_one_change_reaches(tree, changed, facts, nearness):
    use = recorded(tree, "pkg/norm.py", "pkg/base.py", **facts)
    assert reach(tree.write({changed: "new"}), [use], changed).nearness is nearness


@pytest.mark.parametrize(
    ("module", "source", "is_reached"),
    [
        (TEST, "runpy.run_path(script)", True),
        (TEST, "Path('pkg').glob('*.py')", True),
        (TEST, "pytest.importorskip('pkg.other')", True),
        (TEST, "import pkg.norm", False),
        (
            "tests/conftest.py",
            "with mock.patch.dict(sys.modules):\n    from pkg import other",
            True,
        ),
        ("pkg/base.py", "spec_from_file_location(name, path)", True),
        ("pkg/base.py", "from .other import name", True),
        ("pkg/inner/deep.py", "from ..other import name", True),
        ("pkg/base.py", "from .m2 import name", True),
        ("pkg/base.py", "from .norm import other", False),
    ],
)
def test_code_that_may_use_a_module_without_leaving_it_imported(tree, module, source, is_reached):
    use = recorded(tree.write({module: source, "pkg/m2.py": "import pkg.other"}), module)
    assert reach(tree, [use], "pkg/other.py").is_reached is is_reached


def test_a_record_from_before_a_commit_does_not_know_what_that_imports(tree):
    use = recorded(tree, "pkg/norm.py")
    tree.write({"pkg/norm.py": "import pkg.other"})
    assert "pkg/norm.py is not as it was" in reach(tree, [use]).reason


def test_a_touched_module_may_be_used_by_a_program(tree):
    history = History(None, tree.path)
    uses.save(history, [recorded(tree, starts_programs=True)])
    assert reach(tree, [], touched={"pkg/other.py": time.time()}, history=history).is_reached


def test_a_touched_file_counts_for_the_records_that_are_older(tree):
    history, before = History(None, tree.path), time.time()
    uses.save(history, [recorded(tree)])
    assert not reach(tree, [], touched={"lib.so": before}, history=history).is_reached
    assert reach(tree, [], touched={"lib.so": time.time()}, history=history).is_reached


@pytest.mark.parametrize("path", ["lib.so", "pkg/other.py"])
def test_an_exported_record_does_not_vouch_for_a_file_that_was_touched_here(tree, path):
    history, use = History(None, tree.path), recorded(tree, starts_programs=True)
    uses.save(history, [use])
    assert reach(tree, [use], touched={path: time.time()}, history=history).is_reached


@pytest.mark.parametrize("seed", range(20))
def test_no_change_to_what_a_file_now_imports_is_missed(project, seed):
    """Whatever was committed, run or taken back in between."""
    draw, names = random.Random(seed), [f"pkg/m{n}.py" for n in range(6)]
    imports, records = {name: [] for name in (TEST, *names)}, []

    def closure(name, seen):
        if name not in seen:
            seen.add(name)
            for each in imports[name]:
                closure(each, seen)
        return seen

    for _ in range(25):
        changed = draw.sample(sorted(imports), draw.randint(1, 2))
        imports.update({name: draw.sample(names, draw.randint(0, 1)) for name in changed})
        project.write({name: " ".join(each) for name, each in imports.items()})
        is_affected = not closure(TEST, set()).isdisjoint(changed)
        assert reach(project, records, *changed).is_reached or not is_affected
        if draw.random() < 0.6:
            records.insert(0, recorded(project, *closure(TEST, set())))
            assert reach(project, records, *changed).is_reached == is_affected


def test_the_history_keeps_a_few_records_and_a_document_keeps_all_of_each(tree):
    history, use = History(None, tree.path), recorded(tree, "pkg/norm.py", "a b.py")
    for number in range(9):
        uses.save(history, [replace(use, read={str(number): ""})])
    assert ["".join(u.read) for u, _ in Records(history, "job").of(TEST)] == list("8765")
    both = [use, replace(use, file="other")]
    assert uses.from_document(json.loads(json.dumps(uses.document(both))), "") == both


def test_a_document_of_schema_1_is_read():
    record = {"file": TEST, "job": "job", "scope": "all", "read": "0 1", "directories": ""}
    record |= {"listed": [], "written": ["x"], "libraries": [], "has_native_code": False}
    paths = [[TEST, "1a"], ["table.txt", "2b"]]
    document = {"schema": 1, "paths": paths, "files": [{**record, "starts_programs": True}]}
    assert uses.from_document(document, "") == [Use(TEST, "job", "all", dict(paths), {}, True)]
