"""The value of a secret is in no report, log, page or history, whatever prints it."""

import base64
import json
import shutil
from urllib.parse import quote

import pytest
from harness import FAILING, wait_until
from standin import light

from testrunner import events
from testrunner.execution.accounting.public_log import PublicLog
from testrunner.reporting.masking import masked
from testrunner.support.secrets import Secrets, is_secret_name

SECRET = "made-up-4f9c2e71d0b84a6f9e3c5a7b1d2f8e60"
ENDS = (SECRET[:12], SECRET[-12:])
CARELESS = """
    import os, sys, warnings, pytest
    TOKEN = os.environ["API_TOKEN"]
    def log_in(token): raise ConnectionError(f"refused {token}")
    def test_argument(): log_in(TOKEN)
    def test_shortened(): assert TOKEN == "other"
    def test_prints(): print(TOKEN); assert False
    def test_crashes(): print(TOKEN, flush=True); os.abort()
    def test_skips(): pytest.skip(TOKEN)
    def test_warns(): warnings.warn(TOKEN)
    def test_records(record_property): record_property("token", TOKEN)
    @pytest.mark.parametrize("token", [TOKEN])
    def test_parameter(token): assert False
    """


def holding(top, *texts):
    files = (file for file in top.rglob("*") if file.is_file() and file.suffix != ".pyc")
    return [f.name for f in files if any(text.encode() in f.read_bytes() for text in texts)]


@pytest.mark.parametrize("source", ["variable", "setting", "conftest"])
def test_a_secret_is_in_nothing_that_a_run_writes(project, source):
    project.write(test_a=CARELESS, test_b="import os\nraise ValueError(os.environ['API_TOKEN'])")
    if source == "variable":
        project.variables["API_TOKEN"] = SECRET
    elif source == "setting":
        project.write({"testrunner.yaml": f"env: {{API_TOKEN: {SECRET}}}"})
    else:
        project.write(
            {".env": SECRET},
            conftest="import os\nos.environ['API_TOKEN'] = open('.env').read()[:-1]",
        )
    run = project.run("-v").expect(1)
    assert run.tests["test_argument"]["message"] == "ConnectionError: refused (hidden API_TOKEN)"
    assert run.verdicts["test_parameter[(hidden API_TOKEN)]"] == "consistent"
    project.run("report", run.report, "--html", run.report / "page.html").expect(0)
    assert holding(run.report, *ENDS) == holding(project.path / ".testrunner", *ENDS) == []
    assert not any(end in run.text for end in ENDS)


def test_a_test_with_a_secret_in_its_id_can_be_named_and_reproduced(project):
    project.write(test_a=CARELESS).variables["API_TOKEN"] = SECRET
    name = "test_parameter[(hidden API_TOKEN)]"
    run = project.run(f"test_a.py::{name}").expect(1)
    shutil.copytree(run.report, project.path.parent / "first")
    assert project.run("repro", "../first").expect(1).outcomes == {name: "failed"}


@pytest.mark.parametrize("words", [("compare",), ("shuffle",), ("bisect", "test_a.py::test_it")])
def test_nor_do_the_other_commands_show_one(project, words):
    source = "import os\ndef test_it(): raise ValueError(os.environ['API_TOKEN'])"
    run = project.write(test_a=source).run(*words, API_TOKEN=SECRET)
    assert run.code < 2 and SECRET not in run.text and holding(run.report, SECRET) == []


def test_the_log_of_a_run_that_is_killed_has_none(tree):
    body = "os.write(2, os.environ['API_TOKEN'].encode() + b' printed\\n'); time.sleep(60)"
    tree.write({"test/test_a.py": light(test_it=body)}).variables.update(API_TOKEN=SECRET, CI="1")
    process = tree.start()
    wait_until(lambda: tree.report.exists() and holding(tree.report, "API_TOKEN) printed"))
    process.kill()
    tree.finish(process)
    assert holding(tree.path / "test/test-reports", "API_TOKEN) printed")
    assert holding(tree.path.parent, SECRET) == []


def test_a_password_that_is_a_word_breaks_no_id_and_no_command(project):
    source = """
        import os, pytest
        @pytest.mark.parametrize("engine", ["postgres"])
        def test_it(engine): raise ValueError(os.environ["DB_PASSWORD"])
        """
    run = project.write({"postgres/test_a.py": source}).run(DB_PASSWORD="postgres").expect(1)
    assert run.by_id == {"postgres/test_a.py::test_it[postgres]": "failed"}
    assert run.tests["test_it[postgres]"]["message"] == "ValueError: (hidden DB_PASSWORD)"
    assert "'postgres/test_a.py::test_it[postgres]'" in run.lines[-2]


def test_only_variables_that_are_known_to_be_harmless_are_recorded(project):
    harmless = {"PYTORCH_TEST_WITH_ASAN": "1", "TORCH_LOGS": "+dynamo", "TORCH_MINE": "wide"}
    project.write({"testrunner.yaml": "record_env: [TORCH_MINE]"}, test_a=FAILING)
    run = project.run(**harmless, PYTORCH_BOT="tiger7", NCCL_ID="48291357").expect(1)
    assert run.events[0]["recipe"]["variables"] == harmless
    assert holding(run.report, "tiger7", "48291357") == [] and "tiger7" not in run.text
    shutil.copytree(run.report, project.path.parent / "first")
    project.write(test_a="import os\ndef test_it(): assert os.environ['NCCL_ID'] == 'set here'")
    again = project.run("repro", "../first", NCCL_ID="set here").expect(0)
    assert "that run had PYTORCH_BOT, whose values were not recorded" in again.text


def test_a_short_value_of_an_option_is_neither_recorded_nor_shown(project):
    project.write(
        conftest="def pytest_addoption(parser):\n"
        "    parser.addoption('--db-pw'); parser.addoption('--id')",
        test_a="def test_it(request): raise ValueError(request.config.option.db_pw)",
    )
    run = project.run("--db-pw=tiger7", "--id", "48291357", CI="1").expect(1)
    assert holding(run.report, "tiger7", "48291357") == [] and "tiger7" not in run.text


@pytest.mark.quick
def test_which_names_are_those_of_secrets():
    secret = "GITHUB_TOKEN AWS_SECRET_ACCESS_KEY PGPASSWORD SSHPASS BOT_PAT apiKey --card-pin DB_PW"
    harmless = "PATH GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM KEYBOARD TOX_PASSENV --keyword PING"
    assert [name for name in secret.split() if not is_secret_name(name)] == []
    assert [name for name in harmless.split() if is_secret_name(name)] == []


@pytest.mark.quick
@pytest.mark.parametrize(
    "value", [SECRET, "p@ss'w\\rd/+ \N{EURO SIGN}9", f"{SECRET}\n{SECRET[::-1]}"]
)
@pytest.mark.parametrize(
    "form",
    [str, repr, json.dumps, lambda text: quote(text, safe=""), lambda text: repr(text.encode())],
)
def test_a_value_is_hidden_in_the_forms_in_which_it_is_printed(value, form):
    masked = Secrets({"A_TOKEN": value}).mask(f"got {form(value)}.")
    assert (
        masked.replace("b'", "").replace('b"', "").translate({34: "", 39: ""})
        == "got (hidden A_TOKEN)."
    )


@pytest.mark.quick
def test_what_is_hidden_and_what_is_not(tmp_path):
    variables = {
        "DATABASE_URL": "postgres://app:hunter%402@db/shop",
        "A_TOKEN": SECRET,
        "USE_AUTH": "true",
        "PWD": str(tmp_path),
    }
    mask = Secrets(variables).mask
    assert mask("app:hunter@2@db") == "app:(hidden DATABASE_URL)@db"
    assert mask(base64.b64encode(SECRET.encode()).decode()) == "(hidden A_TOKEN)=="
    assert mask(f"true in {tmp_path}") == f"true in {tmp_path}"


@pytest.mark.quick
@pytest.mark.parametrize("user", ["app", "app@server", ""])
@pytest.mark.parametrize("password", ["ab/cd12345", "p@ss12345", "tiger7"])
def test_a_password_in_a_url_is_hidden_whatever_is_around_it(user, password):
    url = f"redis://{user}:{password}@one/0?owner=me@here,redis://app:other5@two"
    mask = Secrets({"CACHE": url}).mask
    assert password not in mask(url)
    assert mask(f"{password} other5") == "(hidden CACHE) (hidden CACHE)"


@pytest.mark.quick
def test_the_names_that_merge_goes_by_are_not_masked_as_prose():
    secrets = Secrets({"DB_PASSWORD": "postgres", "COOKIE": "session", "A_TOKEN": SECRET})
    test = "test_postgres.py::test_it"
    names = {"nodeid": test, "location": ["test_postgres.py", 1, "it"], "keywords": ["postgres"]}
    reports = ({**names, "longrepr": "postgres"}, {"nodeid": f"{test}[{SECRET}]"})
    relayed = masked(events.Relayed(1, test, reports, ((["postgres"], test),)), secrets)
    assert relayed.reports == (
        {**names, "longrepr": "(hidden DB_PASSWORD)"},
        {"nodeid": f"{test}[(hidden A_TOKEN)]"},
    )
    assert relayed.warnings == ((["(hidden DB_PASSWORD)"], test),)
    assert masked(events.GateFailed(events.SESSION_GATE, ""), secrets).gate == events.SESSION_GATE


@pytest.mark.quick
@pytest.mark.parametrize("value", ["red fox at dawn", "red fox\nat dawn"])
def test_a_secret_with_spaces_is_in_no_log_however_it_is_flushed(tmp_path, value):
    log = PublicLog(tmp_path / "private", tmp_path / "public", Secrets({"PASSPHRASE": value}))
    with open(tmp_path / "private", "wb", buffering=0) as private:
        for character in f"got {value}.":
            private.write(character.encode())
            log.update()
    log.finish()
    hidden = "\n".join("(hidden PASSPHRASE)" for _ in value.splitlines())
    assert (tmp_path / "public").read_text() == f"got {hidden}."
