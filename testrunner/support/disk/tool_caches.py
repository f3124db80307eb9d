"""The directories in which tools keep what they have worked out or downloaded.

Their contents are slow to get again, and are not what a test reads, so they are never undone.
"""

_NAMES = frozenset(
    ("__pycache__", ".pytest_cache", ".cache", ".hypothesis", ".testrunner", ".triton",
     ".mypy_cache", ".ruff_cache")
)  # fmt: skip


def is_cache(directory_name: str) -> bool:
    return directory_name in _NAMES or directory_name.startswith("torchinductor_")
