"""What a run says of leaks: by place, the worst first, briefly, and with a line that works."""

import pytest

VARIABLE = "os.environ['SHOP_MODE'] = 'test'"


def about_leaks(run):
    first = next((n for n, line in enumerate(run.lines) if line.startswith("Global state")), None)
    if first is None:
        return []
    return [run.lines[first], *(line for line in run.lines[first:] if line.startswith("  "))]


def test_a_fixture_that_leaks_for_many_tests_is_one_place(project):
    source = f"""
        import os, pytest
        @pytest.fixture(autouse=True)
        def mode():
            {VARIABLE}
        @pytest.mark.parametrize("n", range(30))
        def test_it(n): pass
    """
    run = project.write(test_a=source).run().expect(0)
    (site,) = run.results["leaks"]
    assert (site["place"], site["count"]) == ("test_a.py:4", 30)
    assert list(run.leaked) == ["test_it[0]"]
    assert len(about_leaks(run)) == 3


def test_a_green_run_has_five_lines_and_the_most_harmful_come_first(project):
    loggers = "".join(
        f"def test_log_{n}():\n    logging.getLogger('log{n}').setLevel(1)\n" for n in range(8)
    )
    source = f"import logging, sys\n{loggers}def test_limit():\n    sys.setrecursionlimit(999)"
    run = project.write(test_a=source).run().expect(0)
    lines = about_leaks(run)
    assert len(lines) == 5
    assert "9 places" in lines[0] and "test_a.py:19: sys.getrecursionlimit()" in lines[1]
    assert [site["harm"] for site in run.results["leaks"]] == ["results", *["output"] * 8]
    assert "log7" in project.run("-v").stdout


def test_the_products_own_logging_set_up_is_no_leak_of_its_tests(project):
    shop = """
        import logging
        def start():
            logging.getLogger("shop").addHandler(logging.NullHandler())
            logging.getLogger("shop.till").setLevel(logging.INFO)
    """
    run = project.write(shop=shop, test_a="import shop\ndef test_it(): shop.start()").run()
    assert run.expect(0).results["leaks"] == []
    assert about_leaks(run) == []


@pytest.mark.parametrize(
    ("head", "change"),
    [
        ("def test_it(monkeypatch, request):", VARIABLE),
        ("def test_it(monkeypatch, request):", "sys.path.append('elsewhere')"),
        ("def test_it(monkeypatch, request):", "sys.setrecursionlimit(999)"),
        ("def test_it(monkeypatch, request):", "logging.getLogger('log').setLevel(1)"),
        ("def test_it(monkeypatch, request):", "resource.setrlimit(resource.RLIMIT_NOFILE, low)"),
        ("class Test(unittest.TestCase):\n  def test_it(self):", VARIABLE),
        ("class Test(unittest.TestCase):\n  def test_it(self):", "os.chdir('..')"),
        (
            "class Test(unittest.TestCase):\n  def test_it(self):",
            "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])",
        ),
    ],
)
def test_the_advice_ends_with_a_line_that_removes_the_leak(project, head, change):
    top = (
        "import functools, logging, os, resource, signal, sys, unittest\n"
        "low = (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1])\n"
    )
    run = project.write(test_a=f"{top}{head}\n    {change}").run().expect(0)
    (site,) = run.results["leaks"]
    line = site["advice"].removeprefix("before that line, add: ")
    assert ("self." in line) == ("unittest" in head)
    project.write(test_a=f"{top}{head}\n    {line}\n    {change}")
    assert project.run("--on-leak", "fail").expect(0).results["leaks"] == []


def test_a_tear_down_without_super_is_named_as_the_cause(project):
    source = f"""
        import os, unittest
        class Base(unittest.TestCase):
            def setUp(self): {VARIABLE}
            def tearDown(self): del os.environ["SHOP_MODE"]
        class TestShop(Base):
            def tearDown(self): pass
            def test_one(self): pass
            def test_two(self): pass
    """
    (site,) = project.write(test_a=source).run().expect(0).results["leaks"]
    assert (site["place"], site["count"]) == ("test_a.py:6", 2)
    assert site["advice"].endswith("super().tearDown()")


def test_kernels_that_torch_registers_on_first_use_are_nobodys_leak(project):
    source = """
        import torch
        def test_vmap(): torch.vmap(torch.sin)(torch.ones(2, 2))
        def test_own():
            global library
            library = torch.library.Library("shop", "DEF")
            library.define("price(Tensor x) -> Tensor")
    """
    assert list(project.write(test_a=source).run().expect(0).leaked) == ["test_own"]


def test_a_global_that_each_test_binds_for_itself_is_no_forgotten_patch(project):
    source = """
        from unittest import mock
        import pytest
        @pytest.mark.parametrize("n", range(2))
        def test_it(n):
            global plugin
            plugin = mock.Mock()
    """
    assert project.write(test_a=source).run().expect(0).leaked == {}


def test_a_registration_that_no_later_test_can_meet_is_only_in_the_report(project):
    source = """
        from torch.utils._pytree import register_pytree_node
        class Shared: pass
        def test_local():
            class Local: pass
            register_pytree_node(Local, lambda x: ([], None), lambda *_: Local())
        def test_shared():
            register_pytree_node(Shared, lambda x: ([], None), lambda *_: Shared())
    """
    run = project.write(test_a=source).run().expect(0)
    assert [site["harm"] for site in run.results["leaks"]] == ["addition", "none"]
    assert "Shared" in run.stdout and "Local" not in run.stdout


def test_a_proof_shows_the_keys_that_its_own_files_spell(project):
    others = {f"test_{n}.py": "def test_it(): pass" for n in range(40)}
    source = """
        import shop
        def test_polluter(): shop.RATES["yen"].append(1)
        def test_victim(): assert not any(shop.RATES.values())
    """
    project.write(others, shop="RATES = {'YEN'.lower(): []}", test_a=source)
    run = project.run("--seed", 1).expect(1)
    assert run.tests["test_victim"]["state"] == ["shop.RATES['yen']"]
