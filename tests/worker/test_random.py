"""Each test has random numbers of its own, unless the suite has seeded a generator."""

import random

import numpy
import pytest

from testrunner.worker.reset.generators import NumPyGenerator, PythonGenerator

DRAWS = """
    import json, random, numpy, pytest, torch
    def draw(): return [random.random(), numpy.random.rand(), torch.rand(1).item()]
    @pytest.fixture(scope="module")
    def shared(): return draw()
    @pytest.mark.parametrize("n", range(3))
    def test_it(n, shared): print(json.dumps([n, draw(), shared]), file=open("../draws", "a"))
"""


def drawn(project, *args):
    project.run("--seed", 0, *args).expect(0)
    lines = project.read("../draws").splitlines()
    (project.path / "../draws").unlink()
    return lines


def test_trials_differ_from_each_other_and_not_with_their_company(project):
    together = drawn(project.write(test_a=DRAWS))
    numbers = [number for line in together for number in eval(line)[1]]
    assert len(set(numbers)) == 9
    assert drawn(project, "-k", "2", "--no-fork") == together[2:]
    assert drawn(project, "--isolation", "test") == together


def test_another_seed_gives_other_numbers(project):
    project.write(
        test_a="import random\ndef test(): print(random.random(), file=open('../draws', 'a'))"
    )
    assert drawn(project, "--seed", 1) != drawn(project, "--seed", 2)


@pytest.mark.parametrize("isolation", ["file", "test"])
def test_what_the_suite_has_seeded_runs_on(project, isolation):
    project.write(
        {
            "a/conftest.py": "import random\nrandom.seed(5)",
            "a/test_session.py": "import random\n"
            "def test_1(): assert random.randrange(100) == 79\n"
            "def test_2(): assert random.randrange(100) == 32",
        },
        test_scopes="""
        import random, numpy
        numpy.random.seed(0); numpy.random.rand(1000)
        OWN = numpy.random.RandomState(0).rand(1002)
        def test_1(): assert numpy.random.rand() == OWN[1000]
        def test_2(): assert numpy.random.rand() == OWN[1001]
        class TestSeeded:
            def setup_class(cls): random.seed(1)
            def test_1(self): assert random.randrange(100) == 17
            def test_2(self): assert random.randrange(100) == 72
        def test_after(): assert [random.randrange(100) for _ in "12"] != [97, 8]
        """,
    )
    for path in ("a", "test_scopes.py"):  # The conftest's seed would hold for the whole session.
        project.run("--isolation", isolation, path).expect(0)


def test_a_plugins_rerun_draws_on(project):
    project.write(
        conftest="""
        from _pytest.runner import runtestprotocol
        def pytest_runtest_protocol(item, nextitem):
            runtestprotocol(item, log=False, nextitem=nextitem)
            return bool(runtestprotocol(item, nextitem=nextitem))
        """,
        test_a="import random\ndef test(): print(random.random(), file=open('../draws', 'a'))",
    )
    assert len(set(drawn(project))) == 2


@pytest.mark.parametrize("draws", [0, 1, 312, 100_000])
@pytest.mark.parametrize(
    "kind, module", [(PythonGenerator, random), (NumPyGenerator, numpy.random)]
)
def test_drawing_is_told_from_seeding(kind, module, draws):
    generator = kind(module)
    generator.seed(generator.seeded_with)
    for is_seeded in (False, True):
        if is_seeded:
            module.seed(7)
        for _ in range(draws):
            module.random()
        assert generator.was_reseeded() == is_seeded
