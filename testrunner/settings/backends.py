"""The `backends` setting: kinds of device that torch does not know by itself."""

from testrunner.settings import yaml_values
from testrunner.settings.yaml_values import setting
from testrunner.support.records import frozen

_variable = yaml_values.matching(r"[A-Za-z_]\w*", "the name of a variable")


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


@frozen
class Backend:
    name: str
    # The module that registers it with torch, by name or by path. Its key is `import`.
    module: str = ""
    # `module:function`; by default torch's module for the device is asked.
    count: str = setting(_function, "")
    # The variable that lists the devices which a process may use.
    visibility: str = setting(_variable, "")
    expected_failures: str = setting(yaml_values.path, "")
    # The first device that `visibility` lists becomes number 0.
    keeps_order: bool = setting(yaml_values.boolean, False)
    # The type of device whose tests, dtypes, tolerances and skips it borrows.
    like: str = setting(_device_type, "")


def read_backends(node: yaml_values.Value) -> tuple[Backend, ...]:
    readers = {"import": _module, **yaml_values.readers_of(Backend)}
    backends = []
    for name, description in node.pairs():
        found = description.read_keys(readers)
        backends.append(Backend(yaml_values.device(name), found.pop("import", ""), **found))
    return tuple(backends)
