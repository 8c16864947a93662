"""The steps of Triton's launcher up to its compiled kernel, for a card that need not be there."""

from __future__ import annotations

import hashlib
import re
import warnings
from typing import Any, NamedTuple

from ptxsplice.source import PtxspliceError, PtxspliceWarning, Unsupported

_INSTALL = "pip install 'ptxsplice[triton]'"


class Compiled(NamedTuple):
    kernel: Any  # Triton's CompiledKernel
    signature: dict[str, Any]  # each parameter's type: `*fp16`, `i32`, `constexpr`, or a tuple


def require_triton() -> None:
    try:
        from triton.runtime.jit import JITFunction
    except ImportError:
        raise Unsupported("Triton is not installed", hint=_INSTALL) from None
    if not hasattr(JITFunction, "_pack_args"):
        raise Unsupported("this Triton is too old", hint=_INSTALL)


def undecorated(kernel: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The jitted function under `autotune` and `heuristics`. What they add goes into `options`."""
    from triton.runtime import Autotuner, Heuristics, JITFunction

    while isinstance(kernel, (Autotuner, Heuristics)):
        named = dict(zip(kernel.arg_names, args, strict=False))
        if isinstance(kernel, Heuristics):
            for name, heuristic in kernel.values.items():
                options[name] = heuristic(named | options)
        else:
            config = _chosen_config(kernel, named, options)
            options.update(config.all_kwargs() | options)
            if config.pre_hook is not None:
                config.pre_hook(named | options)
        kernel = kernel.fn
    if not isinstance(kernel, JITFunction):
        raise PtxspliceError(
            f"{kernel!r} is not a compiled Triton kernel",
            hint="give the @triton.jit function itself, with TRITON_INTERPRET unset",
        )
    return kernel


def _chosen_config(tuner: Any, named: dict[str, Any], options: dict[str, Any]) -> Any:
    """Nothing can be timed, so it is the first that agrees with the options."""
    configs = tuner.configs
    if len(configs) > 1:
        tuner.nargs = named
        try:
            configs = tuner.prune_configs(dict(options))
        finally:
            tuner.nargs = None
    agreeing = [
        config
        for config in configs
        if all(options.get(key, value) == value for key, value in config.all_kwargs().items())
    ]
    if len(agreeing) > 1:
        warnings.warn(
            f"autotuning needs a GPU, so the first of {len(agreeing)} configurations is taken "
            f"({agreeing[0]}); pass the values of another as options",
            PtxspliceWarning,
            stacklevel=4,
        )
    return (agreeing or configs)[0]


def compile_for(
    function: Any, target: str, arguments: dict[str, Any], options: dict[str, Any]
) -> Compiled:
    """`arguments` are all of the function's, and `options` are the compiler's."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import create_function_from_signature

    if not (number := re.fullmatch(r"(?:sm_?)?(\d{2,3})a?", str(target).lower())):
        raise PtxspliceError(f"{target!r} is no target", hint="write one such as sm_80 or sm_90")
    if function.is_gluon():
        from triton.experimental.gluon._runtime import GluonASTSource as ASTSource
    card = GPUTarget("cuda", int(number[1]), 32)
    backend = make_backend(card)
    keywords = arguments | options
    keywords["debug"] = keywords.get("debug", function.debug) or triton.knobs.runtime.debug
    try:
        binder = create_function_from_signature(function.signature, function.params, backend)
        parsed, signature, constants, attributes = function._pack_args(
            backend, keywords, *binder(**keywords)
        )
        source = ASTSource(function, signature, constants, attributes)
        # Triton's cache would answer for the same text in another file, with that file's lines.
        key = hashlib.sha256(f"{source.hash()}{function.fn.__code__.co_filename!a}".encode())
        source.hash = key.hexdigest
        return Compiled(triton.compile(source, target=card, options=parsed.__dict__), signature)
    except Exception as error:
        cause = f"\n{error.__cause__}" if error.__cause__ else ""
        raise PtxspliceError(
            f"Triton cannot compile {function.__name__} for {target}: {error}{cause}"
        ) from error
