"""Which files are the project's."""

import sys

import pytest

from testrunner.support.source.ownership import is_installed, is_project_file

pytestmark = pytest.mark.quick


def test_only_a_directory_that_python_imports_packages_from_is_installed(tmp_path, monkeypatch):
    packages = tmp_path / "env" / "site-packages"
    monkeypatch.setattr(sys, "path", [*sys.path, str(packages), str(tmp_path / "my-packages")])
    for own in ("shop.py", "my-packages/shop.py", "data/site-packages/shop.py"):
        assert is_project_file(str(tmp_path / own), str(tmp_path))
        assert not is_installed(str(tmp_path / own))
    library = str(packages / "shop" / "core.py")
    assert is_installed(library) and not is_project_file(library, str(tmp_path))
    assert not is_project_file(f"{tmp_path}-other/shop.py", str(tmp_path))


def test_an_installed_package_is_the_project_for_its_own_tests(tmp_path, monkeypatch):
    packages = tmp_path / "site-packages"
    monkeypatch.setattr(sys, "path", [*sys.path, str(packages)])
    assert is_project_file(str(packages / "shop" / "core.py"), str(packages / "shop"))
