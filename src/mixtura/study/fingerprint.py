"""A digest of a method's code and parameters, so that an output directory never mixes two versions of it.

A fingerprint is "SCHEME:HASH". The scheme is "source" if the source of every function was available, and such a
fingerprint is the same under every Python version. Otherwise bytecode was hashed, and the scheme names the
interpreter, such as "cpython-315". Unequal hashes prove a change only within one scheme.
"""

import ast
import dis
import hashlib
import inspect
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import pairwise
from numbers import Number
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_PARAMETER_TYPES = (Number, str, tuple, list, dict, set, np.ndarray)
_MUTATING_METHODS = ("append", "extend", "add", "update", "setdefault")
# The parameters of mixtura 0.1.0's estimators. A later one is hashed only if it is set, so adding it changes no digest.
_FIRST_RELEASE_PARAMETERS = frozenset(
    "criterion height init items linkage loadings max_iter metric model n_clusters n_components n_factors n_init "  # noqa: SIM905
    "n_jobs p priors random_state semi_supervised tol uniquenesses unseen".split()
)


def compute_fingerprint(value: Any, *, use_source: bool = True) -> str:
    """The same in every process for the same code and parameters; comments and formatting are ignored.

    It covers an object's class and parameters, and a function's code and defaults with the outer variables that
    it reads and the functions of its own module that it calls. Without `use_source`, the hash is that of format
    version 1 under this interpreter.
    """
    serializer = _Serializer(use_source)
    digest = hashlib.sha256(repr(serializer.serialize(value, ())).encode()).hexdigest()[:16]
    return f"{serializer.scheme}:{digest}"


class _Serializer:
    """Converts a value to nested lists of strings. Version 1 digests of built-in methods depend on this form."""

    def __init__(self, use_source: bool) -> None:
        self.use_source = use_source
        self.scheme = "source"

    def serialize(self, value: Any, ancestors: tuple[int, ...]) -> Any:
        def serialize_parts(*parts: Any) -> list[Any]:
            path = (*ancestors, id(value))
            return [self.serialize(part, path) for part in parts if id(part) not in ancestors]

        match value:
            case np.ndarray():
                return [value.shape, hashlib.sha256(repr(value.tolist()).encode()).hexdigest()]
            case np.generic():
                return repr(value.item())
            case Mapping():
                return sorted(map(repr, serialize_parts(*value.items())))
            case set() | frozenset():
                return sorted(map(repr, serialize_parts(*value)))
            case list() | tuple():
                return serialize_parts(*value)
            case ModuleType():
                return value.__name__  # its repr has the installation's path
            case CodeType():
                self.scheme = sys.implementation.cache_tag
                return serialize_parts(value.co_code, value.co_consts, value.co_names)
            case FunctionType():
                code = (self.use_source and _find_source(value.__code__)) or value.__code__
                return serialize_parts(
                    code, value.__defaults__, value.__kwdefaults__, *_read_outer_values(value)
                )
            case MethodType():
                return serialize_parts(value.__func__, value.__self__)
            case partial():
                return serialize_parts(value.func, value.args, value.keywords)
            case type() if value.__module__.partition(".")[0] in ("sklearn", "mixtura"):
                return value.__qualname__  # a user does not edit these libraries between two runs
            case type():
                # The interpreter generates `__annotate_func__`, which has no source.
                members = (member for name, member in vars(value).items() if name != "__annotate_func__")
                return serialize_parts(value.__qualname__, *filter(callable, members))
            case _ if hasattr(value, "get_params"):
                return serialize_parts(type(value), _select_parameters(value))
            # A JIT or cache wrapper, whose state changes on each call.
            case _ if hasattr(value, "__wrapped__"):
                return serialize_parts(value.__wrapped__)
            case _ if (callable(value) or hasattr(value, "fit")) and hasattr(value, "__dict__"):
                return serialize_parts(type(value), vars(value))
        return re.sub(r" at 0x\w+", "", repr(value))


def _select_parameters(estimator: Any) -> dict[str, Any]:
    parameters = estimator.get_params(deep=False)
    if type(estimator).__module__.partition(".")[0] != "mixtura":
        return parameters
    declared = inspect.signature(type(estimator)).parameters
    return {
        name: value
        for name, value in parameters.items()
        if name in _FIRST_RELEASE_PARAMETERS or repr(value) != repr(declared[name].default)
    }


def _find_source(code: CodeType) -> str | None:
    """The normalized source of `code`; None if it has none, or if its file was edited after the import."""
    try:
        tree, compiled = _compile_module("".join(inspect.findsource(code)[0]))
    except OSError, SyntaxError:
        return None
    if code not in compiled:
        return None
    # `inspect.getsource` returns whole lines, which cannot separate a lambda from its neighbours.
    definitions = [node for node in ast.walk(tree) if _is_definition(node, code)]
    return ast.unparse(definitions[-1]) if definitions else None  # the last is the innermost


@lru_cache(maxsize=8)
def _compile_module(source: str) -> tuple[ast.Module, set[CodeType]]:
    """The syntax tree of `source`, and every code object that it compiles to."""
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):  # already shown at the import
        tree = ast.parse(source)
        # IPython compiles a cell statement by statement, which can give other bytecode.
        units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
        modules = [compile(unit, "<method>", "exec") for unit in units]
    return tree, {code for module in modules for code in _walk_code(module)}


def _is_definition(node: ast.AST, code: CodeType) -> bool:
    match node:
        case ast.FunctionDef():
            first = node.decorator_list[0] if node.decorator_list else node
            return (node.name, first.lineno) == (code.co_name, code.co_firstlineno)
        case ast.Lambda(body=body) if (code.co_name, node.lineno) == ("<lambda>", code.co_firstlineno):
            start = (body.lineno, body.col_offset)
            end = (body.end_lineno, body.end_col_offset)
            starts = ((line, column) for line, _, column, _ in code.co_positions() if column is not None)
            return any(start <= position < end for position in starts)
    return False


def _read_outer_values(function: FunctionType) -> Iterator[Any]:
    """The global and closure variables that `function` reads. One that it also mutates is state, and is skipped."""
    code = function.__code__
    instructions = [instruction for inner in _walk_code(code) for instruction in dis.get_instructions(inner)]
    mutated = set(_find_mutated_names(instructions))
    loaded = {instruction.argval for instruction in instructions if instruction.opname == "LOAD_GLOBAL"}
    for value in map(function.__globals__.get, sorted(loaded - mutated)):
        is_same_module = callable(value) and getattr(value, "__module__", None) == function.__module__
        if is_same_module or isinstance(value, _PARAMETER_TYPES) or hasattr(value, "get_params"):
            yield value
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in mutated and cell != CellType():  # an empty cell is a variable not yet assigned
            yield cell.cell_contents


def _find_mutated_names(instructions: list[dis.Instruction]) -> Iterator[str]:
    """The outer names in `name = ...`, `name[key] = ...` and calls such as `name.append(...)`."""

    def get_position(instruction: dis.Instruction) -> Any:
        return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)

    item_stores = {get_position(store) for store in instructions if store.opname == "STORE_SUBSCR"}
    for current, following in pairwise(instructions):
        is_load = current.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
        is_mutated = is_load and (
            get_position(current) in item_stores or following.argval in _MUTATING_METHODS
        )
        if is_mutated or current.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            yield current.argval


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)
