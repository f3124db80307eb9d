"""`compare`: is it safe to switch?"""

import json

from harness import FAILING, PASSING


def differences(run):
    answer = json.loads(run.stdout)
    assert answer["schema"] == 1
    return {entry.pop("id"): tuple(entry.values()) for entry in answer["differences"]}


def test_a_suite_that_ends_the_same_way_agrees_whether_green_or_red(project):
    project.write(test_a=PASSING, test_b=FAILING, test_c="import missing")
    assert (
        project.run("compare").expect(0).lines[-1].startswith("THE SAME: 2 tests; pytest exits 1")
    )
    narrowed = project.run("compare", "--json", "test_a.py::test_it").expect(0)
    assert json.loads(narrowed.stdout)["tests"] == 1
    assert "not found" in project.run("compare", "test_a.py::test_no").expect(2).stderr


def test_each_difference_has_its_cause_and_what_removes_it(project):
    project.write(
        {
            "tests/test_a.py": """
                import os, shop, pytest
                shop.PLUGINS.append(1)
                def test_leaks(): os.environ["DEBUG"] = "1"; shop.LEVEL = 2
                def test_victim(): assert "DEBUG" not in os.environ
                def test_skips(): "DEBUG" in os.environ and pytest.skip()
                """,
            "tests/test_b.py": """
                import shop
                def test_needs_import(): assert shop.PLUGINS
                def test_needs_test(): assert shop.LEVEL == 2
                """,
            "other/test_c.py": PASSING,
        },
        shop="PLUGINS, LEVEL = [], 1",
    )
    found = differences(project.run("compare", "--json").expect(1))
    keep = """keep_state: ["os.environ['DEBUG']"]"""
    expected = {
        "tests/test_a.py::test_victim": ("failed", "passed", keep),
        "tests/test_a.py::test_skips": ("skipped", "passed", keep),
        "tests/test_b.py::test_needs_import": ("passed", "failed", "import of tests/test_a.py"),
        "tests/test_b.py::test_needs_test": ("passed", "failed", "test_a.py::test_leaks"),
        "other/test_c.py::test_it": ("passed", "absent", "root: ."),
    }
    assert found.keys() == expected.keys()
    for test, (reference, runner, words) in expected.items():
        assert found[test][:2] == (reference, runner) and words in found[test][2], found[test]
    project.write({"testrunner.yaml": keep}).run("compare", "tests/test_a.py").expect(0)


def test_the_cache_that_pytest_has_left_does_not_keep_a_failure_from_being_excused(project):
    source = """
        import os
        def test_sets(): os.environ["READY"] = "1"
        def test_needs(): assert "READY" in os.environ
        """
    run = project.write(test_a=source).run("compare").expect(1)
    assert run.lines[-1].endswith("pytest exits 0, the runner 0")
    assert """To remove the difference: keep_state: ["os.environ['READY']"]""" in run.lines


def test_a_gate_that_only_one_side_trips_is_a_difference(project):
    gate = "def pytest_sessionfinish(session):\n  if len(session.items) > 1: session.exitstatus = 1"
    run = project.write(conftest=gate, test_a=PASSING, test_b=PASSING).run("compare").expect(1)
    assert "pytest exits 1, the runner 0" in run.lines[-1]


def test_in_a_pytorch_checkout_the_reference_is_each_file_as_a_script(tree):
    source = """
        import os, unittest
        class TestIt(unittest.TestCase):
            def test_1(self): os.environ["DEBUG"] = __name__
            def test_2(self): assert os.environ.get("DEBUG") != "__main__"
        if __name__ == "__main__":
            unittest.main()
        """
    run = tree.write({"test/test_a.py": source}).run("compare", "--json", "-i", "test_a")
    assert list(differences(run.expect(1))) == ["test/test_a.py::TestIt::test_2"]
