"""What is read from a file's source, without running it."""

import json

import pytest

from testrunner.discovery import outline
from testrunner.support.source.source_text import read_source


@pytest.mark.quick
def test_a_full_cache_drops_the_outlines_that_are_not_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(outline, "_MOST_KEPT", 2)
    cache = tmp_path / "outlines.json"
    for names in ("AB", "AC"):
        outliner = outline.Outliner(cache)
        for name in names:
            outliner.outline(f"import testrunner\nclass {name}: pass")
        outliner.save()
    kept = json.loads(cache.read_text())["outlines"].values()
    assert [each["tests"][0]["owner"] for each in kept] == ["A", "C"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("content", "ending"),
    [
        (b"# coding: latin-1\nx = 'caf\xe9'\nimport a", "\nimport a"),
        (b"\xef\xbb\xbfimport a\r\n", "import a\n"),
        (b"# caf\xe9\nimport a", "\nimport a"),
        (b"\n\n# caf\xe9\nimport a", "\nimport a"),
        (b"# coding: nonesuch\nimport a", "\nimport a"),
        (b"# coding: hex\nimport a", "\nimport a"),
    ],
)
def test_no_byte_hides_a_files_imports_from_a_search(tmp_path, content, ending):
    (tmp_path / "a.py").write_bytes(content)
    assert read_source(str(tmp_path / "a.py")).endswith(ending)
    assert read_source(str(tmp_path)) == read_source(str(tmp_path / "gone.py")) == ""


def test_a_file_that_cannot_be_decoded_is_reported_by_its_worker(project):
    latin = b"# coding: latin-1\ndef test_caf\xe9(): pass"
    run = project.write(test_a=latin, test_b=b"x = '\xff'", test_c=b"# coding: nonesuch").run()
    assert run.expect(1).outcomes == {"test_caf\xe9": "passed"}
    assert set(run.errors) == {"test_b.py", "test_c.py"}
