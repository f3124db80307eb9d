"""Writing labels into a file. In each text, what is between « and » is what the fix adds."""

import re

import pytest

from testrunner.audit.fix import labelled, write_labels
from testrunner.audit.spelling import Label
from testrunner.errors import UsageError
from testrunner.metadata import parse_hardware

pytestmark = pytest.mark.quick

GENERIC = parse_hardware("generic")
LAYOUTS = {
    "a decorator in parentheses": "class T:\n«    x = 1\n\n»    @(\n  a\n)\n    def f(s): 0\n",
    "a continued decorator": "class T:\n«  x = 1\n\n»  @\\\n a\n  def f(s): 0\n",
    "a header of several lines": "class T(\n  A,  # a:\n):  # b\n«\tx = 1\n\n»\t# c\n\tpass\n",
    "a blank line": "class T:\n«    x = 1\n»\n    pass\n",
    "one line": "class T(A): 'ö'; y = 2«; x = 1»  # c\n",
    "one continued line": "class T(A): \\\n  pass«; x = 1»",
    "a docstring": 'class T:\n    """a\n\n# b"""  # c\n«\n    x = 1\n»\n    pass\n',
    "a docstring in parentheses": "class T:\n  ('a'\n  )\n«\n  x = 1\n\n»  pass\n",
    "a docstring and more": "class T:\n  'a'; y = (\n2)\n«\n  x = 1\n\n»  pass\n",
    "a docstring at the end": "class T:\n  'a'«\n\n  x = 1»",
    "form feeds": "\f\n# \f \x1c\nclass T:\n«  x = 1\n\n»\f  pass\n",
    "a condition": "if a:\n  class T:\n«      x = 1\n\n»      class T: pass\n",
}
IMPORTS = {
    "after the last": "'d'\nimport a\nb()\nimport c; d()\n«import k\n»class T: y = 2«; x = 1»\n",
    "after a docstring": "'d'\n«import k\n»@a\nclass T: y = 2«; x = 1»\nimport z\n",
    "after comments": "#!/bin/python\n\n«import k\n»@(\na)\nclass T: y = 2«; x = 1»\n",
}


def check(text, label, encoding="utf-8"):
    before, after = re.sub("(?s)«.*?»", "", text), re.sub("[«»]", "", text)
    assert labelled(before.encode(encoding), {"T": label}) == after.encode(encoding)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_only_the_label_is_added(name, newline):
    check(LAYOUTS[name].replace("\n", newline), Label(GENERIC, "x = 1"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("name", IMPORTS)
def test_a_missing_import_is_added(name, encoding):
    check(IMPORTS[name], Label(GENERIC, "x = 1", "import k"), encoding)


@pytest.mark.parametrize(("encoding", "word"), [("latin-1", "größe"), ("shift_jis", "表示")])
def test_the_declared_encoding_is_kept(encoding, word):
    check(
        f"# coding: {encoding}\nclass T: {word} = 2«; x = 1»\n", Label(GENERIC, "x = 1"), encoding
    )


def test_the_mode_and_a_link_are_kept(tmp_path):
    (real := tmp_path / "real.py").write_text("class T: pass\n")
    real.chmod(0o751)
    (link := tmp_path / "link.py").symlink_to(real)
    write_labels(link, {"T": Label(GENERIC, "x = 1")})
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("class T: pass; x = 1\n", 0o751)
    assert link.is_symlink()
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("text", "statement", "cause"),
    [
        ("class Other: pass\n", "x = 1", "its classes have changed"),
        ("class T: pass\n", "x = 1; y = 2", "would change more than their classes"),
    ],
)
def test_an_edit_that_is_not_as_meant_is_not_written(tmp_path, text, statement, cause):
    (path := tmp_path / "test_a.py").write_text(text)
    with pytest.raises(UsageError, match=f"cannot change .*test_a.py: .*{cause}"):
        write_labels(path, {"T": Label(GENERIC, statement)})
    assert path.read_text() == text
