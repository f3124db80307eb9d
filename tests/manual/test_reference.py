"""The manual names only what exists, and all that a user can set."""

import dataclasses
import re

import pytest
import yaml
from harness import CHECKOUT

from testrunner.cli import options
from testrunner.cli.arguments import known_options
from testrunner.settings.model import Settings

pytestmark = pytest.mark.quick

PAGES = {page: page.read_text() for page in (*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"))}
MANUAL = "\n".join(PAGES.values())


def anchors(page):
    titles = re.findall(r"^#+ (.*)", PAGES[page], re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_each_link_leads_somewhere():
    broken = []
    for page, text in PAGES.items():
        for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", text):
            name, _, anchor = link.partition("#")
            target = (page.parent / name).resolve() if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_leads_to_each_page():
    readme = CHECKOUT / "README.md"
    names = {page.relative_to(CHECKOUT).as_posix() for page in PAGES if page != readme}
    assert {name for name in names if f"({name})" not in PAGES[readme]} == set()


def test_each_source_file_that_is_named_exists():
    sources = [f"/{path.relative_to(CHECKOUT)}" for path in CHECKOUT.glob("[a-z]*/**/*.py")]
    text = PAGES[CHECKOUT / "CONTRIBUTING.md"] + PAGES[CHECKOUT / "docs/architecture.md"]
    named = set(re.findall(r"`([\w/]+\.py)`", text)) - {"run_test.py"}
    assert {name for name in named if not any(s.endswith(f"/{name}") for s in sources)} == set()


def test_each_command_line_has_only_options_of_its_command():
    lines = re.findall(r"(?<![\w/-])run-tests ([^`#\n]*)", MANUAL.replace("\\\n", ""))
    assert len(lines) > 40
    for line in lines:
        words = line.partition(" -- ")[0].replace("--runner-", "--").split()
        unknown = {word for word in words if word.startswith("-")} - set(known_options(words))
        assert unknown == set(), line


def test_each_command_and_setting_is_described():
    commands = PAGES[CHECKOUT / "docs/running.md"]
    assert [name for name in options.COMMANDS if f"`{name}`" not in commands] == []
    settings = PAGES[CHECKOUT / "docs/configuration.md"]
    keys = [field.name for field in dataclasses.fields(Settings) if field.metadata]
    assert [key for key in keys if f"`{key}`" not in settings] == []


def test_the_walkthrough_quotes_the_settings_of_the_example():
    (quoted,) = re.findall(r"```yaml\n(.*?)```", PAGES[CHECKOUT / "docs/new-device.md"], re.S)
    real = yaml.safe_load((CHECKOUT / "testrunner.yaml").read_text())
    shown = yaml.safe_load(quoted)["backends"]["tinychip"]
    assert shown.items() <= real["backends"]["tinychip"].items()
