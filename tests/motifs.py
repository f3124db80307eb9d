"""The pieces that generated suites are made of. `N` in a name is unique to one use of a piece."""

from dataclasses import dataclass, field

# Stands for state that no leak names. Only a process for each test keeps it from a victim.
UNSEEN = "(isolation)"


@dataclass
class Motif:
    tests: list[str]  # In this order, with those of other motifs between them.
    top: str = ""
    product: str = ""
    conftest: str = ""
    other_file: str = ""  # At the top of the suite's first file.
    # Tests that fail under pytest and may pass here, each with the leak that has to be named then.
    victims: dict[str, str] = field(default_factory=dict)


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
        f"    before = {read}\n    yield pool\n    assert {read} == before",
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
    before, after = pick([("1 / 0", "0"), ("0", "1 / 0"), *[("0", "0")] * 4])
    return Motif(
        ["def test_uses_N(server_N): pass", "def test_bystander_N(): pass"],
        top=f"@pytest.fixture(scope='{scope}', params={parameters})\n"
        f"def server_N(): {before}; yield; {after}",
    )


def hook(pick):
    gate = pick(
        [
            "def pytest_sessionfinish(session):\n"
            "    if 'VAR_N' in os.environ: session.exitstatus = 1",
            "@pytest.hookimpl(wrapper=True)\ndef pytest_runtest_teardown():\n    yield\n"
            "    assert not os.environ.pop('VAR_N', 0)",
        ]
    )
    body = "os.environ['VAR_N'] = '1'" if rarely(pick) else "pass"
    return Motif([f"def test_hooked_N(): {body}"], conftest=gate)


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
        other_file="" if rarely(pick) else "product.PLUGINS_N.append(1)",
    )


MOTIFS = (
    *[outcomes] * 3, variable, gathered, product_bug, patch, lazy_set_up, steps, fixture_value,
    guard, guard, tidy_tear_down, failing_fixture, hook, draws, seeded, foreign_import,
)  # fmt: skip
