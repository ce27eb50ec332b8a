"""The JIT decorators: `kernel` for what Python can call, `device` and `inline` for what only kernels call."""

import hashlib
import inspect
import os
import pickle
import pkgutil
import re
import sysconfig
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from typing import Any, get_args

import llvmlite.binding as llvm
import numba
import platformdirs
from llvmlite import ir
from numba.core import cgutils, serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from mixtura.runtime import compiler, progress

# Full `fastmath` would make `isnan` false, and these two flags give the same speed.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract"},
    "no_cfunc_wrapper": True,
    "forceinline": False,  # unless set, it is inherited from whichever caller is compiled first
}
_SCALARS = {int: numba.int64, float: numba.float64, bool: numba.boolean}
_KERNEL_IMPORT = re.compile(rb"^from mixtura\.kernels\.([\w.]+) import", re.MULTILINE)
_KERNEL_SYMBOL = re.compile(r"[\w.]+:\w+")
_KERNELS = Path(__file__).parents[1] / "kernels"


def get_numba_type(annotation: Any) -> Any:
    """The Numba type of int, float, bool or an alias from `runtime.arrays`."""
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    layout = get_args(annotation)[1]
    return numba.types.Array(getattr(numba, layout.dtype), layout.ndim, "C", readonly=not layout.writable)


def get_argument_types(function: Callable[..., Any]) -> tuple[Any, ...]:
    """The one signature that `function` is compiled for, read from its annotations."""
    return tuple(
        get_numba_type(parameter.annotation) for parameter in inspect.signature(function).parameters.values()
    )


def get_result_type(function: Callable[..., Any]) -> Any:
    annotation = function.__annotations__["return"]
    return numba.types.none if annotation is None else get_numba_type(annotation)


def generate_call(
    context: Any, builder: Any, prototype: Callable[..., Any], address: Any, tuple_type: Any, arguments: Any
) -> Any:
    """Emit a call to the kernel at `address`, which has the signature of `prototype`, with a tuple of `arguments`."""
    result_type = get_result_type(prototype)
    expected_types = get_argument_types(prototype)
    typed_values = zip(cgutils.unpack_tuple(builder, arguments), tuple_type, expected_types, strict=True)
    values = [context.cast(builder, *typed_value) for typed_value in typed_values]
    convention = context.call_conv
    callee = builder.bitcast(address, convention.get_function_type(result_type, expected_types).as_pointer())
    status, result = convention.call_function(builder, callee, result_type, expected_types, values)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return result


@cache
def _hash_source(path: Path) -> str:
    """A hash of a source file and the kernel modules that it imports, whose code its kernels contain."""
    source = path.read_bytes()
    imported = (_KERNELS / f"{name.decode().replace('.', '/')}.py" for name in _KERNEL_IMPORT.findall(source))
    return hashlib.sha256(source + "".join(map(_hash_source, imported)).encode()).hexdigest()


def borrowing[Function: Callable[..., Any]](function: Function) -> Function:
    """Under `kernel`, `device` or `inline`: compile without reference counts, and so without making arrays.

    Numba drops most of its atomic counting by itself, but not around calls and some branches, where the
    counts that stay can triple the time of a hot loop.
    """
    vars(function)["borrows"] = True
    return function


def _make_dispatcher(function: Callable[..., Any], **options: bool) -> Any:
    options["_nrt"] = "borrows" not in vars(function)
    return numba.njit(function, pipeline_class=compiler.WholeProgramCompiler, **_OPTIONS | options)


def _load_result(path: Path) -> CompileResult | None:
    """Unlike Numba's own cache, this does not import the implementations that only the compiler needs."""
    rtsys.initialize(cpu_target.target_context)
    try:
        callee_symbols, state = pickle.loads(path.read_bytes())
        for symbol in callee_symbols:
            pkgutil.resolve_name(symbol).export()
        return CompileResult._rebuild(cpu_target.target_context, *state)
    except Exception:  # unpickling a corrupt file can raise any exception
        return None


def _save_result(result: CompileResult, path: Path) -> None:
    """Write atomically, since other processes may read or write `path`. An unwritable cache is no error."""
    if result.library.has_dynamic_globals:  # addresses that are valid in this process only
        return
    symbols = [variable.name for variable in result.library._final_module.global_variables]
    callee_symbols = [symbol for symbol in symbols if _KERNEL_SYMBOL.fullmatch(symbol)]
    content = serialize.dumps((callee_symbols, result._replace(type_annotation=None)._reduce()))
    temporary = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary.write_bytes(content)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


@cache
def _load_or_compile(function: Callable[..., Any], cache_path: Path) -> Any:
    dispatcher = _make_dispatcher(function)
    if result := _load_result(cache_path):
        dispatcher.add_overload(result)
    else:
        with progress.stage(progress.COMPILING):
            dispatcher.compile(get_argument_types(function))
        (result,) = dispatcher.overloads.values()
        _save_result(result, cache_path)
    dispatcher.disable_compile()  # other array layouts raise TypeError
    return dispatcher


class kernel[**Parameters, Result]:
    """Compile a function on its first call, for the types in its annotations, and cache it on disk.

    Compiled code that calls a kernel links to its machine code, while it compiles a `device` function again.
    """

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        self.function = function
        self.symbol = f"{function.__module__}:{function.__qualname__}"
        update_wrapper(self, function)

    @cached_property
    def cache_path(self) -> Path:
        """A file for one source, signature, compiler and CPU type."""
        function = self.function
        key = (
            function.__module__,
            function.__code__.co_firstlineno,
            get_argument_types(function),
            [_hash_source(Path(file)) for file in (inspect.getfile(function), __file__, compiler.__file__)],
            sysconfig.get_config_var("SOABI"),
            numba.__version__,
            cpu_target.target_context.codegen().magic_tuple(),  # the target triple, the CPU and its features
        )
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        root = os.environ.get("MIXTURA_CACHE_DIR") or platformdirs.user_cache_dir("mixtura")
        return Path(root, f"{function.__name__}-{digest[:16]}.kernel")

    @cached_property
    def compiled(self) -> Any:
        with global_compiler_lock:
            return _load_or_compile(self.function, self.cache_path)

    @cached_property
    def address(self) -> int:
        """The address of the machine code, for compiled callers. It is valid in this process only."""
        (result,) = self.compiled.overloads.values()
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)

    def export(self) -> None:
        """Make `symbol` known to the linker."""
        llvm.add_symbol(self.symbol, self.address)

    @cached_property
    def _numba_type_(self) -> Any:
        """What Numba takes this object for in compiled code: a call of `symbol`."""

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            module = builder.module
            address = module.globals.get(self.symbol) or ir.GlobalVariable(module, ir.IntType(8), self.symbol)
            return generate_call(context, builder, self.function, address, signature.args[0], values[0])

        self.export()
        result_type = get_result_type(self.function)
        call = intrinsic(lambda typing, *args: (result_type(numba.types.StarArgTuple(args)), generate))
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(call)

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return self.compiled(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.function.__qualname__


def device[Function: Callable[..., Any]](function: Function) -> Function:
    """A function that only compiled code calls. It is compiled for the types that it is given."""
    return _make_dispatcher(function, no_cpython_wrapper=True)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A `device` function that is always inlined: for the body of a hot loop."""
    return _make_dispatcher(function, no_cpython_wrapper=True, forceinline=True)
