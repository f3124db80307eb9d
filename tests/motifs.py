"""The pieces that generated suites are made of. `N` in a name is unique to one use of a piece."""

import json
import re
from dataclasses import dataclass, field

# Stands for state that no leak names. Only a process for each test keeps it from a victim.
UNSEEN = "(isolation)"


@dataclass
class Motif:
    tests: list[str]  # In this order, with those of other motifs between them.
    top: str = ""
    product: str = ""
    conftest: str = ""
    is_initial: bool = False  # That conftest has to be one that pytest loads before it collects.
    first_file: str = ""  # At the top of the suite's first file.
    later_file: list[str] = field(default_factory=list)  # Tests for a file after that of `tests`.
    ini: list[tuple[str, str]] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    # Tests that fail under pytest and may pass here, each with the leak that has to be named then.
    victims: dict[str, str] = field(default_factory=dict)

    def numbered(self, number):
        text = re.sub(r"(?<=[_'])N\b", str(number), json.dumps(vars(self)))
        return Motif(**json.loads(text))


def hooked(name, parameters, body, options=""):
    """A conftest may get several hooks of one kind."""
    decorator = f"@pytest.hookimpl(specname='pytest_{name}', {options})"
    return f"{decorator}\ndef pytest_{name}_N({parameters}):\n    {body}\n"


def gate(condition):
    body = f"if {condition}: print('\\nobjection_N'); session.exitstatus = 1"
    return hooked("sessionfinish", "session", body)


def rarely(pick):
    """Most pieces are sound, or every suite would be red."""
    return pick([True, False, False, False])


def outcomes(pick):
    return Motif(
        [
            pick(
                [
                    "def test_N(): pass",
                    "def test_N(): pytest.skip('no')",
                    "@pytest.mark.xfail\ndef test_N(): assert False",
                    "@pytest.mark.xfail(strict=False)\ndef test_N(): pass",
                    "@pytest.mark.serial\ndef test_N(): pass",
                    "@pytest.mark.skipif(True, reason='no')\ndef test_N(): assert False",
                    "@pytest.mark.parametrize('n', [1, 1, 2])\ndef test_N(n): assert n",
                    "@pytest.mark.parametrize('n', [1, 0])\ndef test_N(n): assert n",
                    "def test_N(monkeypatch): monkeypatch.setenv('VAR_N', '1')",
                ]
            )
        ]
    )


def variable(pick):
    setter = "def test_sets_N(): os.environ['VAR_N'] = '1'"
    cleaner = ["def test_cleans_N(): os.environ.pop('VAR_N', 0)"] * rarely(pick)
    reader = f"def test_reads_N(): assert 'VAR_N' {pick(['in', 'not in', 'not in'])} os.environ"
    return Motif([setter, *cleaner, reader], victims={"test_reads_N": "VAR_N"})


def gathered(pick):
    check = pick(["not SEEN_N", "len(SEEN_N) == 2", "len(SEEN_N) < 3", "len(SEEN_N) < 3"])
    return Motif(
        [
            "@pytest.mark.parametrize('n', [1, 2])\ndef test_adds_N(n): SEEN_N.append(n)",
            f"def test_checks_N(): assert {check}",
        ],
        top="SEEN_N = []",
        victims={"test_checks_N": "SEEN_N"},
    )


def product_bug(pick):
    copy = "" if rarely(pick) else ".copy()"
    return Motif(
        [
            "def test_overrides_N(): assert product.options_N(size=2)['size'] == 2",
            "def test_default_N(): assert product.options_N()['size'] == 1",
        ],
        product="DEFAULTS_N = {'size': 1}\n"
        f"def options_N(**more): (made := DEFAULTS_N{copy}).update(more); return made",
        victims={"test_default_N": "DEFAULTS_N"},
    )


def patch(pick):
    how = pick(
        [
            "product.price_N = lambda: 0",
            "setattr(product, 'pri' + 'ce_N', mock.Mock(return_value=0))",
            "mock.patch.object(product, 'price_N', lambda: 0).start()",
        ]
    )
    return Motif(
        [
            f"def test_patches_N(): {how}",
            f"def test_price_N(): assert product.price_N() == {0 if rarely(pick) else 5}",
        ],
        product="def price_N(): return 5",
        victims={"test_price_N": "price_N"},
    )


def lazy_set_up(pick):
    kept = pick(["os.environ", "TABLE_N", "TABLE_N"])
    return Motif(
        [f"def test_{name}_N(): assert product.region_N() == 'eu'" for name in ("one", "two")],
        product="TABLE_N, ready_N = {}, False\n"
        "def region_N():\n    global ready_N\n"
        f"    if not ready_N: {kept}['REGION_N'], ready_N = 'eu', True\n"
        f"    return {kept}['REGION_N']",
    )


def steps(pick):
    base = pick(["", "(unittest.TestCase)"])
    return Motif(
        [
            f"class TestSteps_N{base}:\n    order = None\n"
            "    def test_1(self): type(self).order = 7\n"
            "    def test_2(self): assert self.order == 7"
        ]
    )


def fixture_value(pick):
    scope = pick(["function", "class", "module", "session"])
    check = pick(["< 2", "< 2", "== 0", "== 1"])
    return Motif(
        [
            "class TestBox_N:\n    def test_fills_N(self, box_N): box_N.append(1)\n"
            f"    def test_looks_N(self, box_N): assert len(box_N) {check}"
        ],
        top=f"@pytest.fixture(scope='{scope}')\ndef box_N(): return []",
        victims={"test_looks_N": UNSEEN},
    )


def guard(pick):
    scope = pick(["function", "class", "module", "session"])
    read, change, undo = pick(
        [
            ("os.environ.get('VAR_N')", "os.environ['VAR_N'] = '1'", "del os.environ['VAR_N']"),
            ("product.LEVEL_N", "product.LEVEL_N = 2", "product.LEVEL_N = 1"),
            ("list(sys.path)", "sys.path.append('N')", "sys.path.remove('N')"),
            ("pool['lent']", "guard_N['lent'] += 1", "guard_N['lent'] -= 1"),
        ]
    )
    body = change if rarely(pick) else f"{change}; {undo}"
    # Two such guards of one list would blame each other's tests.
    read = read.replace("list(sys.path)", "sys.path.count('N')")
    return Motif(
        [
            f"class TestGuarded_N:\n    def test_changes(self, guard_N): {body}\n"
            "    def test_idles(self, guard_N): pass"
        ],
        top=f"@pytest.fixture(scope='{scope}')\ndef guard_N():\n    pool = {{'lent': 0}}\n"
        f"    before = {read}\n    yield pool\n    assert {read} == before, 'complaint_N'",
        product="LEVEL_N = 1",
    )


def tidy_tear_down(pick):
    name, decorator, base = pick(
        [("tearDownClass", "@classmethod", "(unittest.TestCase)"), ("teardown_class", "", "")]
    )
    return Motif(
        [
            f"class TestTidy_N{base}:\n    {decorator}\n"
            f"    def {name}(cls): del os.environ['VAR_N']\n"
            "    def test_1(self): os.environ['VAR_N'] = '1'\n    def test_2(self): pass"
        ]
    )


def failing_fixture(pick):
    scope, parameters = pick(["function", "module", "session"]), pick([None, None, [1, 2]])
    before, after = pick([("1 / 0", "0"), ("0", "assert 0, 'complaint_N'"), *[("0", "0")] * 4])
    return Motif(
        ["def test_uses_N(server_N): pass", "def test_bystander_N(): pass"],
        top=f"@pytest.fixture(scope='{scope}', params={parameters})\n"
        f"def server_N(): {before}; yield; {after}",
    )


def hook(pick):
    check = "yield; assert not os.environ.pop('VAR_N', 0), 'complaint_N'"
    conftest = pick(
        [gate("'VAR_N' in os.environ"), hooked("runtest_teardown", "", check, "wrapper=True")]
    )
    body = "os.environ['VAR_N'] = '1'" if rarely(pick) else "pass"
    return Motif([f"def test_hooked_N(): {body}"], conftest=conftest)


def draws(pick):
    return Motif(
        [
            "@pytest.mark.parametrize('n', range(3))\n"
            "def test_draws_N(n, shelf_N): (shelf_N / str(random.random())).mkdir()"
        ],
        top="@pytest.fixture(scope='module')\n"
        "def shelf_N(tmp_path_factory): return tmp_path_factory.mktemp('shelf')",
    )


def seeded(pick):
    return Motif(
        [
            "class TestSeeded_N:\n    def setup_class(cls): random.seed(1)\n"
            "    def test_1(self): assert random.randrange(100) == 17\n"
            f"    def test_2(self): assert random.randrange(100) == {17 if rarely(pick) else 72}"
        ]
    )


def foreign_import(pick):
    return Motif(
        ["def test_registered_N(): assert product.PLUGINS_N"],
        product="PLUGINS_N = []",
        first_file="" if rarely(pick) else "product.PLUGINS_N.append(1)",
    )


def shared_fixture(pick):
    scope, autouse = pick(["session", "session", "package"]), pick([False, False, True])
    after = "assert 0, 'complaint_N'" if rarely(pick) else "0"
    return Motif(
        ["def test_first_N(service_N): assert service_N['up']"],
        later_file=["def test_second_N(service_N): assert service_N['up']"],
        conftest=f"@pytest.fixture(scope='{scope}', autouse={autouse})\n"
        f"def service_N(): yield {{'up': True}}; {after}",
    )


def overridden_fixture(pick):
    return Motif(
        [f"def test_size_N(size_N): assert size_N == {1 if rarely(pick) else 2}"],
        top="@pytest.fixture\ndef size_N(size_N): return size_N + 1",
        conftest=f"@pytest.fixture(scope='{pick(['function', 'session'])}')\n"
        "def size_N(): return 1",
    )


def gate_on_reports(pick):
    note = "if report.skipped and 'test_idle_N' in report.nodeid: SKIPS_N.append(1)"
    limit = 1 if rarely(pick) else 2
    return Motif(
        ["def test_idle_N(): pytest.skip('no')"],
        later_file=["def test_idle_N(): pytest.skip('no')"],
        conftest="SKIPS_N = []\n"
        + hooked("runtest_logreport", "report", note)
        + gate(f"len(SKIPS_N) > {limit}"),
        is_initial=True,
    )


def marking_hook(pick):
    mark = pick(["skip", "xfail", "serial"])
    body = f"[i.add_marker('{mark}') for i in items if i.name == 'test_marked_N']"
    return Motif(
        ["def test_marked_N(): assert False"],
        conftest=hooked("collection_modifyitems", "items", body),
    )


def strict_settings(pick):
    test, setting = pick(
        [
            ("def test_N(): warnings.warn('old', FutureWarning)", ("filterwarnings", "error")),
            ("def test_N(): warnings.warn('old', FutureWarning)", ("filterwarnings", "ignore")),
            ("@pytest.mark.xfail\ndef test_N(): pass", ("xfail_strict", "true")),
            ("def check_N(): assert False", ("python_functions", "test check")),
            ("def test_unwanted_N(): assert False", ("addopts", "-k 'not unwanted'")),
        ]
    )
    return Motif([test], ini=[setting])


def leak_to_a_later_file(pick):
    change, check, state = pick(
        [
            ("os.environ['VAR_N'] = '1'", "'VAR_N' not in os.environ", "VAR_N"),
            ("product.LEVEL_N = 2", "product.LEVEL_N == 1", "LEVEL_N"),
        ]
    )
    return Motif(
        [f"def test_changes_N(): {change}"],
        later_file=[f"def test_later_N(): assert {check}"],
        product="LEVEL_N = 1",
        victims={"test_later_N": state},
    )


def file_for_a_later_file(pick):
    return Motif(
        ["def test_writes_N(): open('model_N', 'w').close()"],
        later_file=[f"def test_finds_N(): assert os.path.exists('model_N') != {rarely(pick)}"],
    )


def fixture_with_a_backup(pick):
    return Motif(
        ["def test_first_N(aside_N): time.sleep(0.1)"],
        later_file=["def test_second_N(aside_N): time.sleep(0.1)"],
        conftest="@pytest.fixture(scope='session')\ndef aside_N():\n"
        "    os.replace('local_N', 'saved_N'); open('local_N', 'w').close()\n"
        "    yield\n    os.replace('saved_N', 'local_N')",
        files={"local_N": "mine"},
    )


def passes_the_second_time(pick):
    body = "os.path.exists('made_N') or (os.mkdir('made_N'), 1 / 0)"
    return Motif([f"def test_needs_N(): {body}"])


def forgotten_ini_file(pick):
    return Motif(
        ["def test_N(): warnings.warn('old', FutureWarning)"],
        ini=[("filterwarnings", "error")],
        files={"tests/pytest.ini": "[pytest]"},
    )


def beside_the_package(pick):
    return Motif(
        ["def test_N(): pass"],
        ini=[("testpaths", "")],
        files={"test_beside_N.py": "def test_beside(): assert False"},
    )


# Each of the following needs one pytest session for all files.


def gate_on_what_fixtures_gather(pick):
    return Motif(
        ["def test_first_N(query_N): query_N(1)"],
        later_file=["def test_second_N(query_N): query_N(2)"],
        conftest="QUERIES_N = []\n@pytest.fixture\ndef query_N(): return QUERIES_N.append\n"
        + gate("len(QUERIES_N) > 1"),
    )


def gate_on_the_number_of_tests(pick):
    return Motif(
        ["def test_first_N(): pass"],
        later_file=["def test_second_N(): pass"],
        conftest=gate("len(session.items) < 2"),
    )


def tear_down_that_checks_all_files(pick):
    return Motif(
        ["def test_first_N(pool_N): pool_N.append(1)"],
        later_file=["def test_second_N(pool_N): pool_N.append(2)"],
        conftest="@pytest.fixture(scope='session')\n"
        "def pool_N(): yield (pool := []); assert len(pool) < 2, 'complaint_N'",
    )


def steps_through_a_session_fixture(pick):
    return Motif(
        ["def test_create_N(shop_N): shop_N['order'] = 'open'"],
        later_file=["def test_pay_N(shop_N): assert shop_N['order'] == 'open'"],
        conftest="@pytest.fixture(scope='session')\ndef shop_N(): return {}",
    )


def session_fixture_that_can_be_set_up_once(pick):
    return Motif(
        ["def test_first_N(database_N): pass"],
        later_file=["def test_second_N(database_N): pass"],
        conftest="@pytest.fixture(scope='session')\ndef database_N(): os.mkdir('database_N')",
    )


def tear_down_under_a_later_xfail(pick):
    return Motif(
        ["def test_first_N(service_N): pass"],
        later_file=["@pytest.mark.xfail\ndef test_last_N(): assert False"],
        conftest="@pytest.fixture(scope='session')\ndef service_N(): yield; assert 0, 'unheard_N'",
    )


def rule_for_all_tests(pick):
    check = "assert not any(i.get_closest_marker('skip') for i in request.session.items)"
    return Motif(
        ["@pytest.mark.skip\ndef test_skipped_N(): pass"],
        later_file=[f"def test_policy_N(request): {check}"],
    )


def hook_that_selects_across_files(pick):
    body = "[items.remove(i) for i in [i for i in items if i.name == 'test_twin_N'][1:]]"
    return Motif(
        ["def test_twin_N(): pass"],
        later_file=["def test_twin_N(): assert False"],
        conftest=hooked("collection_modifyitems", "items", body),
    )


def hooks_with_a_backup(pick):
    start = "os.replace('local_N', 'saved_N'); open('local_N', 'w').close()"
    end = "os.path.exists('saved_N') and os.replace('saved_N', 'local_N')"
    return Motif(
        ["def test_N(): pass"],
        conftest=hooked("sessionstart", "", start) + hooked("sessionfinish", "", end),
        is_initial=True,
        files={"local_N": "mine"},
    )


def guard_that_exits(pick):
    return Motif(
        ["def test_guard_N(): pytest.exit('not here', returncode=0)"],
        later_file=["def test_purge_N(): os.remove('orders_N')"],
        files={"orders_N": "real orders"},
    )


def skip_under_xdist(pick):
    mark = "@pytest.mark.skipif('PYTEST_XDIST_WORKER' in os.environ, reason='alone')"
    return Motif([f"{mark}\ndef test_alone_N(): assert False"])


def steps_through_a_variable_and_a_file(pick):
    return Motif(
        [
            "def test_set_up_N(): os.environ['DB_N'] = 'db_N'; print(1, file=open('db_N', 'a'))",
            "def test_query_N(): assert open(os.environ['DB_N']).read()",
        ]
    )


MOTIFS = (
    *[outcomes] * 3, variable, gathered, product_bug, patch, lazy_set_up, steps, fixture_value,
    guard, guard, tidy_tear_down, failing_fixture, hook, draws, seeded, foreign_import,
    shared_fixture, shared_fixture, overridden_fixture, gate_on_reports, marking_hook,
    strict_settings, strict_settings, forgotten_ini_file, beside_the_package,
    gate_on_what_fixtures_gather, gate_on_the_number_of_tests, rule_for_all_tests,
    hook_that_selects_across_files,
)  # fmt: skip
# These hold only where one file runs after another.
ACROSS_FILES = (
    leak_to_a_later_file, file_for_a_later_file, fixture_with_a_backup, passes_the_second_time,
    tear_down_that_checks_all_files, steps_through_a_session_fixture, hooks_with_a_backup,
    session_fixture_that_can_be_set_up_once, tear_down_under_a_later_xfail, skip_under_xdist,
    steps_through_a_variable_and_a_file,
)  # fmt: skip
OF_ONE_SESSION = (
    gate_on_what_fixtures_gather, gate_on_the_number_of_tests, tear_down_that_checks_all_files,
    steps_through_a_session_fixture, session_fixture_that_can_be_set_up_once,
    tear_down_under_a_later_xfail, rule_for_all_tests, hook_that_selects_across_files,
    hooks_with_a_backup, guard_that_exits, skip_under_xdist, steps_through_a_variable_and_a_file,
)  # fmt: skip
