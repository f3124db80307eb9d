"""The `backends` setting: kinds of device that torch does not know by itself."""

from dataclasses import dataclass

from testrunner.settings import yaml_values


@dataclass(frozen=True)
class Backend:
    name: str
    module: str = ""  # The module that registers it with torch, by name or by path.
    count: str = ""  # `module:function`; by default torch's module for the device is asked.
    visibility: str = ""  # The variable that lists the devices which a process may use.
    expected_failures: str = ""
    keeps_order: bool = False  # The first device that `visibility` lists becomes number 0.
    like: str = ""  # The type of device whose tests, dtypes, tolerances and skips it borrows.


def read_backends(node: yaml_values.Value) -> tuple[Backend, ...]:
    readers = {
        "import": _module,
        "count": _function,
        "visibility": _variable,
        "expected_failures": yaml_values.path,
        "keeps_order": yaml_values.boolean,
        "like": _device_type,
    }
    backends = []
    for name, description in node.pairs():
        found = description.read_keys(readers)
        backends.append(Backend(yaml_values.device(name), found.pop("import", ""), **found))
    return tuple(backends)


def _device_type(value: yaml_values.Value) -> str:
    """torch's tests know ROCm as CUDA."""
    name = str(yaml_values.device(value))
    return "cuda" if name == "rocm" else name


def _module(value: yaml_values.Value) -> str:
    if value.text().endswith(".py"):
        return yaml_values.path(value)
    return yaml_values.modules(value)[0]


def _function(value: yaml_values.Value) -> str:
    module, _, name = value.text().partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        value.fail(f"{value.key} must be of the form module:function")
    return value.text()


def _variable(value: yaml_values.Value) -> str:
    if not value.text().isidentifier():
        value.fail(f"{value.text()!r} is not the name of a variable")
    return value.text()
