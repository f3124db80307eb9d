"""A checkout's own run_test.py says what runs, and how."""

import json
import os
import shlex
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from harness import PASSING
from script_standin import script_with
from standin import cases, light, planned

FILES = {"test_a", "test_ab", "test_b", "test_mps", "jit/test_part", "distributed/test_x"}
USUAL = FILES - {"test_mps", "jit/test_part"}
ASKED = ".pytest_cache/asked"  # The script adds to it, where that is no input.
NOTE = "open('../notes', 'a').write(f'{%s}\\n')"
UNDER_PYTEST = """
    def with_pytest(test, directory, options):
        open("../handled", "a").write("x")
        os.environ["PREPARED"] = "1"
        command = [sys.executable, "-m", "pytest", "test_a.py"]
        return subprocess.call(command) and subprocess.call([*command, "--lf"])
"""
AS_IN_2_4 = """
    import shutil, torch
    RANKS = "2" if torch.cuda.device_count() == 2 else "3"
    DISTRIBUTED_TESTS_CONFIG = {"gloo": {"WORLD_SIZE": RANKS}}
    def build(test, directory, options):
        shutil.rmtree(f"{directory}/cpp_extensions/build", ignore_errors=True)
        return subprocess.call([sys.executable, "setup.py", "install"])
    CUSTOM_HANDLERS["test_cpp_extensions_aot_no_ninja"] = build
"""


@pytest.fixture
def tree(tree):
    tree.write({f"test/{name}.py": PASSING for name in FILES})
    return tree.write({"test/run_test.py": script_with(), "notes": b""})


def change(tree, text):
    return tree.write({"test/run_test.py": script_with(text)})


def chosen(tree, line="", **variables):
    return set(planned(tree.run("--dry-run", *shlex.split(line), **variables)))


def test_the_script_selects(tree):
    assert planned(tree.run("--dry-run")) == {name: name == "test_b" for name in USUAL}
    for line, expected in {
        "--core": {"test_a"},
        "--mps -i test_b": {"test_mps", "test_a"},
        "-x test_a": {"test_b", "distributed/test_x"},
        "-i 'test_a*' distributed": {"test_a", "test_ab", "distributed/test_x"},
        "-i test_b.TestIt test/test_a.py": {"test_a", "test_b"},
        "test/test_mps.py test/distributed": {"test_mps", "distributed/test_x"},
        "test/test_b.py test/test_a.py --core": {"test_a"},
        "--exclude-distributed-tests --ignore=x": USUAL - {"distributed/test_x"},
    }.items():
        assert chosen(tree, line) == expected, line
    assert not (tree.path / "published").exists()


def test_what_it_leaves_out_is_named(tree):
    run = tree.run("--dry-run", "-i", "test_mps", "test_b", PYTORCH_TEST_WITH_ROCM="1")
    assert "Excluding test_b on ROCm" in run.stderr
    assert "Excluding test_b, test_mps as run_test.py does" in run.stderr
    assert "did you mean 'test_mps'" in tree.run("-i", "test_mbs").expect(2).stderr
    assert "discovery rules block" in tree.run("-i", "jit/test_part").expect(2).stderr


def test_tomorrows_rules_need_no_change(tree):
    body = NOTE % '(os.getenv("FOR_B"), os.getenv("WITH_DYNAMO"))'
    tree.write({"test/test_b.py": light(test_it=body, test_off="self.fail()")})
    change(
        tree,
        """
        def add_options(parser):
            parser.add_argument("--longest", type=int, default=99)
            parser.set_defaults(continue_through_error="GO_ON" in os.environ)
        def keeps(name, options):
            return len(name) <= options.longest
        SERIAL = [name for name in TESTS if name.endswith("a")]
        usual = run_test
        def run_test(test, directory, options):
            if test.name != "test_b":
                return usual(test, directory, options)
            os.environ["FOR_B"] = "yes"
            return usual(test, directory, options, ["--deselect=test/test_b.py::TestIt::test_off"])
        """,
    )
    assert planned(tree.run("--dry-run", "--longest", "6")) == {"test_a": True, "test_b": False}
    run = tree.run("--longest=6", "--dynamo").expect(0)
    assert (len(run.by_id), tree.read("notes")) == (2, "('yes', '1')\n")
    tree.write({"test/test_b.py": light(test_it="self.fail()")})
    assert "not-run" in tree.run("-j1", "--longest=6").expect(1).by_id.values()
    assert "not-run" not in tree.run("-j1", "--longest=6", GO_ON="1").expect(1).by_id.values()


def test_target_determination_is_the_scripts(tree):
    classes = "\n".join(f"class Test{x}:\n    def test_it(self): pass" for x in "AB")
    tree.write({"test/test_a.py": classes, "ranking.json": '["test_a::TestB", "test_b"]'})
    assert chosen(tree, CI="1", PR_NUMBER="7", GITHUB_WORKFLOW="pull") == USUAL
    assert set(tree.run(CI="1", TEST_CONFIG="default").expect(0).by_id) == {
        "test/test_a.py::TestB::test_it",
        "test/test_b.py::test_it",
    }
    (exclusions,) = tree.path.glob("test/test-reports/td_exclusions-*.json")
    assert {"test_file": "test_a", "excluded": ["TestB"]} in json.loads(exclusions.read_text())[
        "excluded"
    ]
    assert chosen(tree, "test/test_ab.py", TEST_CONFIG="default") == {"test_ab"}


def test_an_answer_is_kept_until_an_input_changes(tree):
    change(tree, "import rules\ndef keeps(name, options): return name != rules.OFF")
    tree.write({"test/rules.py": "OFF = ''"})
    variables = {"TEST_CONFIG": "default"}
    for files, expected in (
        ({}, USUAL),
        ({"test/distributed/test_new.py": PASSING}, USUAL | {"distributed/test_new"}),
        ({"test/rules.py": "OFF = 'distributed/test_new'"}, USUAL),
        ({"ranking.json": '["test_a"]'}, {"test_a"}),
        ({"ranking.json": '["test_b"]'}, {"test_b"}),
    ):
        tree.write(files).write({ASKED: b""})
        assert chosen(tree, **variables) == expected
        assert chosen(tree, **variables) == expected
        assert tree.read(ASKED) == "x"
    assert chosen(tree, TEST_CONFIG="other") == USUAL


def test_an_answer_is_dropped_when_a_file_appears_that_the_script_has_looked_for(tree):
    change(
        tree,
        """
        OFF = {
            "test_a": Path("flags/a").exists(),
            "test_ab": os.path.lexists("flags/ab"),
            "test_b": os.access("flags/b", os.F_OK),
        }
        def keeps(name, options): return not OFF.get(name)
        """,
    )
    assert chosen(tree.write({"flags/other": ""})) == USUAL
    for name in ("a", "ab", "b"):
        assert f"test_{name}" not in chosen(tree.write({f"flags/{name}": ""}))


def test_an_answer_is_kept_although_a_library_has_put_a_temporary_directory_on_the_path(tree):
    library = (
        "import sys, tempfile\nmade = tempfile.TemporaryDirectory()\nsys.path.append(made.name)"
    )
    change(tree.write({"test/generated.py": library}), "import generated")
    assert chosen(tree) == chosen(tree) == USUAL
    assert tree.read(ASKED) == "x"


def test_an_answer_that_rests_on_a_program_is_not_kept(tree):
    change(tree, "def keeps(name, options): return not subprocess.call(['true'])")
    assert chosen(tree) == chosen(tree) == USUAL
    assert tree.read(ASKED) == "xx"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("import nonesuch", "ModuleNotFoundError: No module named 'nonesuch'"),
        ("def keeps(name, options): 1 / 0", "test/run_test.py:"),
        ("def broken(:", "SyntaxError"),
        ("sys.exit('no GPU')", "no GPU"),
        ("os.abort()", "SIGABRT"),
        ("del get_selected_tests", "get_selected_tests"),
        ("import time; time.sleep(60)", "import_timeout"),
    ],
)
def test_a_script_that_cannot_be_asked_stops_the_run(tree, text, complaint):
    run = change(tree, text).write({"testrunner.yaml": "import_timeout: 5"}).run().expect(2)
    assert "run_test.py cannot say what to run" in run.stderr and complaint in run.stderr
    assert "Traceback" not in run.stderr


def test_known_handlers_are_rehearsed(tree):
    note = NOTE % '(os.getenv("BACKEND"), os.getenv("WORLD_SIZE"), os.getpid())'
    source = light(test_one=note, test_two=note)
    tree.write({"test/test_a.py": source, "test/distributed/test_x.py": source})
    handlers = '{"test_a": run_test_with_subprocess, "distributed/test_x": test_distributed}'
    change(tree, f"CUSTOM_HANDLERS = {handlers}\nBACKENDS['new'] = 5")
    run = tree.run("-i", "test_a", "distributed/test_x").expect(0)
    assert "test/distributed/test_x.py::TestIt::test_one[new]" in run.by_id
    processes = [line.rpartition(",")[0] for line in set(tree.read("notes").splitlines())]
    expected = ["('gloo', '3'", "('new', '5'", "('test', '1'", "(None, None", "(None, None"]
    assert sorted(processes) == expected


def test_a_new_handler_runs_its_file_and_the_results_are_read_back(tree):
    source = light(
        test_bad="self.fail('wrong')",
        test_flaky="os.path.exists('../seen') or self.fail(open('../seen', 'w').close())",
        test_good="assert os.environ['PREPARED'] and not os.environ['PYTEST_ADDOPTS']",
        test_off="self.fail()",
    )
    disabled = {"test_off (__main__.TestIt)": ["https://example.org/issues/1", []]}
    tree.write({"test/test_a.py": source, "off.json": json.dumps(disabled)})
    change(tree, f"{UNDER_PYTEST}\n    CUSTOM_HANDLERS = {{'test_a': with_pytest}}")
    words = ("-i", "test_a", "--import-disabled-tests", "off.json")
    assert "their handlers choose the order" in tree.run("shuffle", *words).text
    assert tree.listed(*words) == [] and not (tree.path / "handled").exists()
    run = tree.run(*words, "--save-xml").expect(1)
    assert run.outcomes == {
        "TestIt::test_bad": "failed",
        "TestIt::test_flaky": "passed",
        "TestIt::test_good": "passed",
        "TestIt::test_off": "skipped",
    }
    assert "test_flaky failed, and passed run_test.py's retry" in run.stdout
    assert "wrong" in run.stdout and tree.read("handled") == "x" and len(cases(tree)) == 4
    for words in (["test/test_a.py::TestIt::test_good"], ["-i", "test_a", "-k", "good"]):
        assert tree.run(*words).expect(0).outcomes == {"TestIt::test_good": "passed"}


def test_a_handlers_own_result_decides(tree):
    tree.write({"test/test_a.py": light(test_it="self.fail()")})
    handlers = """
    CUSTOM_HANDLERS = {
        "check": lambda *_: 0,
        "broken": lambda *_: print("no compiler") or 1,
        "raises": lambda *_: 1 / 0,
        "expects": lambda *args: int(not with_pytest(*args)),
    }
    TESTS += CUSTOM_HANDLERS
    """
    run = change(tree, UNDER_PYTEST + handlers).run("--keep-going", "-x", "test_a").expect(1)
    assert run.by_id["check::by_its_handler"] == "passed"
    assert run.by_id["expects::test_a.py::TestIt::test_it"] == "xfailed"
    assert sorted(run.errors) == ["broken", "raises"]
    assert "no compiler" in run.errors["broken"] and "ZeroDivisionError" in run.errors["raises"]


def test_the_limit_on_time_is_for_each_of_a_handlers_tests(tree):
    tree.write({"test/test_a.py": light(**{f"test_{n}": "time.sleep(2)" for n in range(4)})})
    change(tree, f"{UNDER_PYTEST}\n    CUSTOM_HANDLERS = {{'test_a': with_pytest}}")
    run = tree.write({"testrunner.yaml": "import_timeout: 7"}).run("-i", "test_a").expect(0)
    assert len(run.by_id) == 4


def test_the_disabled_list_is_downloaded_from_the_scripts_address_and_kept(tree):
    entry = {"test_it (__main__.TestIt)": ["1", "https://example.org/issues/1", ["Linux"]]}
    tree.write({"test/test_a.py": light(test_it="self.fail()")})
    tree.write({"bucket/disabled-tests.json": json.dumps(entry)})
    handler = partial(SimpleHTTPRequestHandler, directory=tree.path / "bucket")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/disabled-tests.json"
        tree.variables.update(LIST_URL=url, no_proxy="*")
        threading.Thread(target=server.serve_forever).start()
        try:
            tree.run().expect(1)
            tree.run(CI="1").expect(0)
        finally:
            server.shutdown()
    assert "could not be downloaded" not in tree.run(CI="1").expect(0).text
    os.utime(tree.path / "test/.pytorch-disabled-tests.json", (0, 0))
    assert "an older copy is used" in tree.run(CI="1").expect(0).stdout
    tree.run(CI="1", REENABLED_ISSUES="1").expect(1)


def test_the_uploader_hears_of_each_file_once_its_artifacts_are_there(tree):
    uploader = """
        import glob
        calls = 0
        def zip_and_upload_artifacts(failed):
            global calls
            calls += 1
            reports = glob.glob("test/test-reports/**/*.xml", recursive=True)
            print(calls, failed, len(reports) >= calls, file=open("notes", "a"))
    """
    tree.write({"tools/testing/upload_artifacts.py": uploader})
    tree.write({"test/test_b.py": light(test_it="self.fail()")})
    words = ("-i", "test_a", "test_b", "--keep-going", "--upload-artifacts-while-running")
    assert "since CI is not set" in tree.run(*words).stdout
    tree.run(*words[:-1], CI="1")
    assert tree.read("notes") == ""
    tree.run(*words, CI="1").expect(1)
    assert tree.read("notes") == "1 False True\n2 True True\n"
    tree.write({"tools/testing/upload_artifacts.py": "import boto"})
    for more in ((), ("--rerun-disabled-tests",)):
        run = tree.run("-i", "test_a", words[-1], *more, CI="1").expect(0)
        assert "upload_artifacts.py has failed" in run.stderr


def test_migrate_stores_the_scripts_values(tree):
    handlers = '{"test_ab": lambda *_: 0, "distributed/test_x": test_distributed}'
    change(tree, f"{AS_IN_2_4}\n    CUSTOM_HANDLERS.update({handlers})")
    tree.write({"test/cpp_extensions/build/kept": ""})
    tree.write({"testrunner.yaml": "# mine\ncheckout_lists:\n  einops:\n    - test_b\nseed: 3"})
    lines = ("", "--core", "--mps", "-x test_a", "--exclude-distributed-tests", "--einops")

    def plans():
        on_rocm = planned(tree.run("--dry-run", PYTORCH_TEST_WITH_ROCM="1"))
        return [on_rocm, *(planned(tree.run("--dry-run", *line.split())) for line in lines)]

    before = plans()
    assert (
        "only run_test.py has the handlers of these: test_ab" in tree.run("migrate").expect(0).text
    )
    assert "checkout_lists apply once it is gone" in tree.run("--dry-run").stderr
    (tree.path / "test/run_test.py").unlink()
    assert plans() == before
    assert tree.read("testrunner.yaml").startswith("# mine\nseed: 3\n")
    habits = tree.read("testrunner.yaml").partition("habits")[2]
    assert "ucc" not in habits and "setup_py" in habits and "two_or_three_ranks" in habits
    assert (tree.path / "test/cpp_extensions/build/kept").exists()
    tree.write({".additional_ci_files/td_results.json": '{"_test_scores": []}'})
    pull_request = {"CI": "1", "PR_NUMBER": "7", "GITHUB_WORKFLOW": "pull"}
    assert len(chosen(tree, TEST_CONFIG="default", **pull_request)) < len(USUAL)
    assert chosen(tree, TEST_CONFIG="nogpu_AVX512", **pull_request) == USUAL
    tree.write({"test/distributed/test_new.py": PASSING})
    assert "distributed/test_new" in chosen(tree, "--distributed-tests")
