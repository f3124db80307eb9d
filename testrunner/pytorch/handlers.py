"""How to start a file: as the checkout's script has answered, or else by the stored lists."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from testrunner.errors import UsageError
from testrunner.ids import TestId
from testrunner.metadata import Isolation
from testrunner.model.units import Launch, Step, Unit
from testrunner.protocol.with_script import REPORT_SOURCE, Answer, Pass
from testrunner.pytorch import ci_variables, lists
from testrunner.pytorch.checkout import OPENREG_PROJECT, SOURCES, Checkout
from testrunner.pytorch.installed_torch import InstalledTorch
from testrunner.pytorch.script_options import UpstreamOptions
from testrunner.settings.checkout_lists import CheckoutLists, ScriptFeature
from testrunner.support.records import frozen

_MPI_RANKS = 3
_UCC = {
    "UCX_TLS": "tcp,cuda",
    "UCC_TLS": "nccl,ucp,cuda",
    "UCC_TL_UCP_TUNE": "cuda:0",
    "UCC_EC_CUDA_USE_COOPERATIVE_LAUNCH": "n",
}


@frozen
class Handlers:
    options: UpstreamOptions
    checkout: Checkout
    known: CheckoutLists
    torch: InstalledTorch
    scratch: Path
    answer: Answer | None  # The answer of the checkout's script, if it has one.
    gpus: int | None  # How many the job has, if it states a device.

    def is_serial(self, name: str) -> bool:
        if self.answer:
            return name in self.answer.serial
        if "distributed" in name or name in lists.NAMED_HANDLERS or ci_variables.is_all_serial():
            return True
        known = self.known
        with_handlers = (*known.process_per_test, *known.each_backend, *known.unknown_handlers)
        return lists.is_listed(name, known.serial) or lists.is_listed(name, with_handlers)

    def require_packages(self, names: list[str]) -> None:
        needs = {"pytest_cpp": self.checkout.binaries.keys(), "xdoctest": {lists.DOCTESTS}}
        for module, users in needs.items():
            if (wanted := sorted(users & set(names))) and not find_spec(module):
                package = module.replace("_", "-")
                raise UsageError(f"{wanted[0]} needs {package}; install it, or add -x {wanted[0]}")

    def units(self, name: str, unit: Unit) -> list[Unit]:
        """A planned unit as it is started: once, or once for each distributed backend."""
        if self.answer:
            passes = self.answer.passes.get(name) or (Pass(self.answer.variables),)
        else:
            passes = tuple(self._listed_passes(name))
        units = [self._started(name, unit, start) for start in passes]
        # An id that ends with a backend's name is for that backend alone.
        named = [u for u in units if u.launch.variant and u.select and all(map(u.takes, u.select))]
        return named or units

    def _started(self, name: str, unit: Unit, start: Pass) -> Unit:
        variables = dict(start.variables)
        if start.backend:
            temporary = self.scratch / "backends" / unit.file / start.backend
            for inner in ("barrier", "test_dir"):
                (temporary / inner).mkdir(parents=True, exist_ok=True)
            variables["TEMP_DIR"] = str(temporary)
        keywords = [f"({keyword})" for keyword in (unit.launch.keyword, start.keyword) if keyword]
        launch = replace(
            unit.launch,
            variant=start.backend,
            variables=tuple({**variables, **dict(unit.launch.variables)}.items()),
            keyword=" and ".join(keywords),
            arguments=start.arguments,
            wrapper=start.launcher,
            isolates=start.isolates,
            shared_classes=start.shared_classes,
            reruns=ci_variables.reruns_in_process() if start.has_reruns else 0,
            must_fail=name == lists.SANITY_CHECK and not unit.launch.handler,
        )
        if start.isolates:
            unit = replace(unit, isolation=Isolation.TEST)
        if name in self.checkout.suite.entries and not launch.handler:
            launch = self._entry(name, launch)
            unit = replace(unit, as_main=name in (*lists.EXTENSIONS, *lists.AUTOLOAD))
        return replace(unit, launch=launch)

    def _listed_passes(self, name: str) -> Iterator[Pass]:
        known = self.known
        classes = (TestId.parse(x).name for x in known.shared_classes if x.startswith(f"{name}::"))
        usual = Pass(
            ci_variables.worker_variables(self.options, known),
            isolates=lists.is_listed(name, known.process_per_test),
            shared_classes=tuple(classes),
            has_reruns=not lists.is_listed(name, known.no_reruns),
        )
        if not lists.is_listed(name, known.each_backend):
            yield usual
            return
        for backend, ranks in self._backends():
            variables = {**usual.variables, "BACKEND": backend, "WORLD_SIZE": str(ranks)}
            source = "" if backend == "test" else f"dist-{backend}"
            if known.has(ScriptFeature.INIT_LABELS):
                source += "-init-file"
            if source:
                variables[REPORT_SOURCE] = source
            if backend == "ucc":
                variables.update(_UCC)
            if backend == "mpi":
                yield replace(usual, variables=variables, launcher=_mpiexec())
            else:
                isolates = usual.isolates or known.has(ScriptFeature.BACKENDS_PER_TEST)
                yield replace(usual, variables=variables, isolates=isolates)

    def _backends(self) -> Iterator[tuple[str, int]]:
        build = self.torch.build
        gpus = self.torch.cards.gpus if self.gpus is None else self.gpus
        is_fixed = self.known.has(ScriptFeature.TWO_OR_THREE_RANKS)
        ranks = gpus or 3
        if is_fixed:
            ranks = 2 if gpus == 2 else 3
        is_usable = {
            "test": True,
            "mpi": not ci_variables.is_on("PYTORCH_TEST_WITH_ROCM") and shutil.which("mpiexec"),
            "nccl": gpus or is_fixed,
            "gloo": True,
            "ucc": self.known.has(ScriptFeature.UCC),
        }
        for backend in ("gloo",) if sys.platform == "win32" else ("test", *build.backends):
            if is_usable[backend]:
                yield backend, {"test": 1, "mpi": _MPI_RANKS}.get(backend, ranks)

    def _entry(self, name: str, launch: Launch) -> Launch:
        if name in self.checkout.binaries:
            return replace(launch, path=self.checkout.binaries[name])
        if name == lists.DOCTESTS:
            return replace(launch, path=self._doctest_stub())
        root = self.checkout.suite.root
        project = root / (OPENREG_PROJECT if name == lists.OPENREG else "cpp_extensions")
        steps = [replace(self._install(project), removes="build")]
        variables = {}
        if name in lists.AUTOLOAD:
            variables["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "1" if name.endswith("enable") else "0"
        elif name == lists.OPENREG:
            own_tests = str(project / "build" / "third_party" / "openreg" / "ortests")
            steps.append(Step(str(root), (own_tests,), is_optional=True))
        else:
            uses_ninja = not name.endswith("no_ninja")
            variables["USE_NINJA"] = "1" if uses_ninja else "0"
            if uses_ninja:
                steps.insert(0, Step(str(root), ("ninja", "--version")))
            if sys.platform != "win32":
                steps += self._further_extensions(project)
        installs = (
            os.path.join(step.directory, "install") for step in steps if "./install" in step.command
        )
        return replace(
            launch,
            path=str(root / SOURCES[name]),
            variables=(*launch.variables, *variables.items()),
            steps=tuple(steps),
            installs=tuple(installs),
        )

    def _further_extensions(self, project: Path) -> Iterator[Step]:
        if (directory := project / "no_python_abi_suffix_test").is_dir():
            yield self._install(directory)
        directory = project / "python_agnostic_extension"
        if directory.is_dir() and (self.torch.cards.gpus or self.torch.build.xpu):
            yield Step(str(directory), (sys.executable, "-m", "build", "--wheel", "--no-isolation"))
        for directory in sorted(project.glob("libtorch_agn*_extension")):
            if self.torch.cards.gpus:
                yield self._install(directory)

    def _install(self, project: Path) -> Step:
        how = ("-m", "pip", "install", "--no-build-isolation", ".")
        arguments = ("setup.py", "install") if self.known.has(ScriptFeature.SETUP_PY) else how
        return Step(str(project), (sys.executable, *arguments, "--root", "./install"))

    def _doctest_stub(self) -> str:
        stub = self.scratch / "doctests" / "torch_doctests.py"
        choices = (
            self.options.xdoctest_command or "all",
            self.known.has(ScriptFeature.DOCTEST_WARNINGS),
            self.known.has(ScriptFeature.DOCTEST_DISTRIBUTED),
        )
        stub.parent.mkdir(exist_ok=True)
        imports = "from testrunner.pytorch import doctests"
        stub.write_text(f"{imports}\ntest_example = doctests.tests{choices!a}\n")
        return str(stub)


def _mpiexec() -> tuple[str, ...]:
    """The `mpiexec` command, with those of Open MPI's options that this launcher takes."""
    options: list[str] = []
    for option in ("--allow-run-as-root", "--noprefix"):
        trial = ["mpiexec", *options, option, "-n", "1", sys.executable, "-c", ""]
        if subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0:
            options.append(option)
    return "mpiexec", "-n", str(_MPI_RANKS), *options
