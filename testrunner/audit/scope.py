"""A file's top-level statements, each with the names that it uses."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from testrunner.support.source_text import Function, assignments

# They change one class, and neither copy it nor touch another.
_PARAMETRIZER, _GENERATOR = "instantiate_parametrized_tests", "instantiate_device_type_tests"
_AROUND_EACH_TEST = re.compile(
    r"pytestmark|setUpModule|setup_module|tearDownModule|teardown_module|"
    r"pytest_(?:runtest_(?:setup|call|protocol)|pyfunc_call|generate_tests)"
)
_IMPORTERS = ("import_module", "__import__", "importorskip")
# Built once, since each node of each file is tested against them.
_NAMES, _ARGUMENTS = (ast.Name, ast.Attribute), (ast.arg, ast.keyword)
_IMPORTS = (ast.Import, ast.ImportFrom)


@dataclass(eq=False)
class Piece:
    """A statement, together with the conditions that it stands under."""

    path: str
    node: ast.stmt  # Without the bodies of long functions, which would fill the memory.
    is_conditional: bool = False
    names: set[str] = field(default_factory=set)  # With their attributes: `torch.nn.Linear`.
    words: set[str] = field(default_factory=set)  # Every identifier.
    strings: set[str] = field(default_factory=set)  # But for docstrings.
    targets: set[str] = field(default_factory=set)  # What it gives to `.to()`.
    patched: set[str] = field(default_factory=set)  # The attributes that it assigns to.
    rebound: set[str] = field(default_factory=set)  # What it declares global.
    imports: dict[str, str] = field(default_factory=dict)  # Those inside it, by what they bind.
    loads: set[str] = field(default_factory=set)  # All that it imports.
    fixtures: dict[str, bool] = field(default_factory=dict)  # True if nothing else can be meant.


@dataclass(eq=False)
class Scope:
    path: str
    definitions: dict[str, list[Piece]] = field(default_factory=lambda: defaultdict(list))
    imports: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    import_lines: dict[str, int] = field(default_factory=dict)  # Where each is first bound.
    stars: list[str] = field(default_factory=list)
    loads: dict[str, bool] = field(default_factory=dict)  # True if the file cannot do without.
    pieces: list[Piece] = field(default_factory=list)
    effects: list[Piece] = field(default_factory=list)  # They can act on any of its tests.
    main: list[Piece] = field(default_factory=list)  # What only a script runs.
    values: list[Piece] = field(default_factory=list)  # Computed on import, used or not.
    hooks: list[Piece] = field(default_factory=list)


def read_scope(path: str, tree: ast.Module) -> Scope:
    """This cuts the tree down."""
    scope = Scope(path)
    for statement, guards, is_main in _statements(tree.body, (), is_main=False):
        if isinstance(statement, _IMPORTS):
            _add_import(scope, statement, guards)
        elif _called(statement) != _PARAMETRIZER and not _is_docstring(statement):
            _add(scope, statement, guards, is_main)
    return scope


def bound_by(statement: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str, str]]:
    """Each name, the dotted name that it stands for, and the one that is imported for it."""
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            package = "." * statement.level + (f"{statement.module}." if statement.module else "")
            yield alias.asname or alias.name, package + alias.name, package + alias.name
        else:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname else top, alias.name


def dotted(node: ast.AST) -> str:
    """Empty for anything but a name with its attributes."""
    if isinstance(node, ast.Attribute):
        return (start := dotted(node.value)) and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def is_fixture(function: Function) -> bool:
    decorators = (getattr(node, "func", node) for node in function.decorator_list)
    return any(dotted(node).endswith("fixture") for node in decorators)


def _statements(
    body: Sequence[ast.stmt], guards: tuple[ast.AST, ...], is_main: bool
) -> Iterator[tuple[ast.stmt, tuple[ast.AST, ...], bool]]:
    for statement in body:
        if isinstance(statement, ast.If):
            condition = ast.unparse(statement.test)
            if condition == "__name__ == '__main__'":
                yield from _statements(statement.body, guards, is_main=True)
                yield from _statements(statement.orelse, guards, is_main)
            else:
                branches = (*statement.body, *statement.orelse)
                is_for_scripts = is_main or "__name__ == '__main__' and " in condition
                yield from _statements(branches, (*guards, statement.test), is_for_scripts)
        elif isinstance(statement, ast.Try):
            handling = (inner for handler in statement.handlers for inner in handler.body)
            branches = (*statement.body, *handling, *statement.orelse, *statement.finalbody)
            tried = (s for s in statement.body if not isinstance(s, Function | ast.ClassDef))
            yield from _statements(branches, (*guards, ast.Pass(), *tried), is_main)
        elif not isinstance(statement, ast.Pass):
            yield statement, guards, is_main


def _add_import(
    scope: Scope, statement: ast.Import | ast.ImportFrom, guards: Sequence[ast.AST]
) -> None:
    choice = _piece(scope.path, statement, guards) if guards else None
    for name, origin, loaded in bound_by(statement):
        scope.loads[loaded] = scope.loads.get(loaded, False) or not guards
        if name == "*":
            scope.stars.append(origin.removesuffix("*"))
            scope.effects += filter(None, [choice])
        else:
            scope.imports[name] += [origin] * (origin not in scope.imports[name])
            scope.import_lines.setdefault(name, statement.lineno)
            if choice:
                scope.definitions[name].append(choice)


def _add(scope: Scope, statement: ast.stmt, guards: Sequence[ast.AST], is_main: bool) -> None:
    names = [name for name, _ in assignments(statement)]
    is_definition = isinstance(statement, Function | ast.ClassDef)
    is_value = len(names) == len(getattr(statement, "targets", [statement]))
    if isinstance(statement, Function | ast.ClassDef):
        names = [statement.name]
    elif not is_value:
        names = list(_stored_in(statement))
    scope.pieces.append(piece := _piece(scope.path, statement, guards))
    for name in {*names, *piece.rebound}:
        scope.definitions[name].append(piece)
    is_autouse = not isinstance(statement, ast.ClassDef) and "autouse" in piece.words
    if is_autouse or any(map(_AROUND_EACH_TEST.fullmatch, names)):
        scope.effects.append(piece)
    elif "pytest_plugins" in names:
        scope.loads.update(dict.fromkeys(piece.strings, True))
    elif any(name.startswith(("pytest_", "collect_ignore")) for name in names):
        scope.hooks.append(piece)
    elif is_value:
        scope.values.append(piece)
    elif not is_definition and _called(statement) != _GENERATOR:
        (scope.main if is_main else scope.effects).append(piece)
    for function in _functions(statement):
        body = [inner for inner in function.body if not _is_docstring(inner)]
        function.body = body if len(body) == 1 and isinstance(body[0], ast.Return) else []


def _piece(path: str, statement: ast.stmt, guards: Sequence[ast.AST]) -> Piece:
    piece = Piece(path, statement, is_conditional=bool(guards))
    _walk(piece, [statement, *guards], frozenset())
    piece.words.update(word for name in piece.names for word in name.split("."))
    piece.fixtures.update(_fixtures_of(statement))
    return piece


def _walk(piece: Piece, waiting: list[ast.AST], parameters: frozenset[str]) -> None:
    """Parameters hide the module's names. Other local names are taken for those, to be safe."""
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Constant):
            if isinstance(node.value, str):
                piece.strings.add(node.value)
        elif isinstance(node, _NAMES) and (name := dotted(node)):
            is_stored = isinstance(node.ctx, ast.Store)
            if is_stored and "." in name:
                piece.patched.add(name)
            if name.partition(".")[0] in parameters or (is_stored and "." not in name):
                piece.words.update(name.split("."))
            else:
                piece.names.add(name)
        elif isinstance(node, Function):
            piece.words.add(node.name)
            waiting += (node.args, *node.decorator_list)
            own = (arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg))
            _walk(piece, list(node.body), parameters.union(own))
        elif not _is_docstring(node):
            _note(piece, node)
            waiting += ast.iter_child_nodes(node)


def _note(piece: Piece, node: ast.AST) -> None:
    if isinstance(node, ast.Call):
        constants = [str(a.value) for a in node.args if isinstance(a, ast.Constant)]
        function = getattr(node.func, "attr", getattr(node.func, "id", ""))
        if function == "to":
            piece.targets.update(map(ast.unparse, node.args[:1]))
        elif function == "usefixtures":
            piece.fixtures.update(dict.fromkeys(constants, True))
        elif function in _IMPORTERS:
            piece.loads.update(constants[:1])
    elif isinstance(node, ast.Attribute):
        piece.words.add(node.attr)
    elif isinstance(node, _ARGUMENTS):
        piece.words.add(node.arg or "")
    elif isinstance(node, ast.ClassDef):
        piece.words.add(node.name)
    elif isinstance(node, ast.Global):
        piece.rebound.update(node.names)
    elif isinstance(node, _IMPORTS):
        for name, origin, loaded in bound_by(node):
            piece.imports[name] = origin
            piece.loads.add(loaded)


def _fixtures_of(statement: ast.stmt) -> Iterator[tuple[str, bool]]:
    functions = list(_functions(statement))
    is_method = isinstance(statement, ast.ClassDef)
    outer = statement.decorator_list if isinstance(statement, ast.ClassDef) else []
    own = {function.name for function in functions if is_method and is_fixture(function)}
    for function in functions:
        arguments = (*function.args.args[is_method:], *function.args.kwonlyargs)
        is_test = is_method and function.name.startswith("test")
        if arguments and (is_test or is_fixture(function)):
            written = list(map(ast.unparse, (*outer, *function.decorator_list)))
            # Any decorator but a mark may supply an argument.
            is_sure = not is_test or all("mark." in decorator for decorator in written)
            named = re.findall(r"\w+", " ".join(w for w in written if "parametrize(" in w))
            wanted = (each.arg for each in arguments if each.arg not in own)
            yield from ((name, is_sure and name not in named) for name in wanted)


def _functions(statement: ast.AST) -> Iterator[Function]:
    """Itself, or the methods of a class and of the classes inside it."""
    if isinstance(statement, Function):
        yield statement
    elif isinstance(statement, ast.ClassDef | ast.If):
        for inner in ast.iter_child_nodes(statement):
            yield from _functions(inner)


def _stored_in(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, Function | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _called(statement: ast.stmt) -> str:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return dotted(call.func).rpartition(".")[2] if isinstance(call, ast.Call) else ""
