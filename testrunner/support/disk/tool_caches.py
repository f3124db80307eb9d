"""The directories in which tools keep what they have worked out or downloaded.

That is slow to get again, and is not what a test reads, so it is never undone.
"""

_NAMES = frozenset(
    ("__pycache__", ".pytest_cache", ".cache", ".hypothesis", ".testrunner", ".triton",
     ".mypy_cache", ".ruff_cache")
)  # fmt: skip


def is_cache(directory_name: str) -> bool:
    return directory_name in _NAMES or directory_name.startswith("torchinductor_")
