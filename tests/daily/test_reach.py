"""Which records vouch for a file, and which leave a doubt."""

import json
import random
from dataclasses import replace

import pytest

from testrunner.history import uses
from testrunner.history.database import History
from testrunner.history.reach import Change, Nearness
from testrunner.history.uses import Records, Use
from testrunner.support.fingerprints import Fingerprints

pytestmark = pytest.mark.quick

TEST = "tests/test_norm.py"


@pytest.fixture
def tree(project):
    return project.write(dict.fromkeys((TEST, "pkg/norm.py", "pkg/base.py", "pkg/other.py"), "#"))


def recorded(tree, *paths, file=TEST, **more):
    marks = Fingerprints(str(tree.path))
    read = {path: marks[path] for path in (file, *paths)}
    places = {place: marks.names_in(place) for place in ("", "tests", "pkg")}
    return Use(file, "job", "all", read, places, **more)


def reach(tree, records, *changed):
    known = Records(History(None, tree.path), "job", records)
    change = Change(changed, Fingerprints(str(tree.path)), {TEST, "tests/test_new.py"}, known, ())
    return change.reach(TEST, TEST, ["all"], is_fresh_wanted=False)


@pytest.mark.parametrize(
    ("changed", "facts", "nearness"),
    [
        (TEST, {}, Nearness.ITSELF),
        ("pkg/norm.py", {}, Nearness.NAMESAKE),
        ("pkg/base.py", {}, Nearness.USER),
        ("pkg/other.py", {}, Nearness.NONE),
        ("pkg/other.py", {"libraries": ("pkg",)}, Nearness.DOUBT),
        ("pkg/other.py", {"starts_programs": True}, Nearness.DOUBT),
        ("pkg/new.py", {}, Nearness.DOUBT),
        ("pkg/inner/__init__.py", {}, Nearness.DOUBT),
        ("tests/test_new.py", {}, Nearness.NONE),
        ("tests/test_new.py", {"listed": ("tests",)}, Nearness.DOUBT),
        ("docs/a.md", {"starts_programs": True, "has_native_code": True}, Nearness.NONE),
        ("pkg/__pycache__/a.pyc", {"has_native_code": True}, Nearness.NONE),
        ("out.png", {"has_native_code": True, "written": ("out.png",)}, Nearness.NONE),
        ("pkg/in.png", {"has_native_code": True}, Nearness.DOUBT),
        *(
            (path, {}, Nearness.DOUBT)
            for path in ("a/conftest.py", "tox.ini", "requirements/dev.txt", "uv.lock", "a/Op.CU")
        ),
    ],
)
def test_what_one_change_reaches(tree, changed, facts, nearness):
    if changed.endswith(".png"):
        tree.write({changed: ""})
    use = recorded(tree, "pkg/norm.py", "pkg/base.py", **facts)
    assert reach(tree.write({changed: "new"}), [use], changed).nearness is nearness


def test_a_record_from_before_a_commit_does_not_know_what_that_imports(tree):
    use = recorded(tree, "pkg/norm.py")
    tree.write({"pkg/norm.py": "import pkg.other"})
    assert "pkg/norm.py is not as it was" in reach(tree, [use], "pkg/other.py").reason
    assert not reach(tree, [use]).is_reached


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
    history, use = History(None, tree.path), recorded(tree, "pkg/norm.py", listed=("a b",))
    for number in range(9):
        uses.save(history, [replace(use, written=(str(number),))])
    assert ["".join(u.written) for u in Records(history, "job").of(TEST)] == list("8765")
    both = [use, replace(use, file="other")]
    assert uses.from_document(json.loads(json.dumps(uses.document(both))), "") == both
