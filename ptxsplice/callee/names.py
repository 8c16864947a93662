"""Which names a C++ callee can have. Its name is also that of a namespace at global scope."""

from __future__ import annotations

import re

from ptxsplice.source import PtxspliceError

_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t
    class compl const const_cast constexpr continue decltype default delete do double dynamic_cast
    else enum explicit export extern false float for friend goto if inline int long main mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename union unsigned using virtual
    void volatile wchar_t while xor xor_eq
"""
_IN_THE_HEADER = r"ptxsplice|body|shared|pick|In|Out|Returned|P\d+_[A-D]"
_RESERVED = re.compile("|".join([*_KEYWORDS.split(), _IN_THE_HEADER]))

_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh cospi cyl_bessel_i0
    cyl_bessel_i1 erf erfc erfcinv erfcx erfinv exp exp10 exp2 expm1 fabs fdim floor fma fmax fmin
    fmod frexp hypot ilogb j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2 logb lrint
    lround modf nan nearbyint nextafter norm norm3d norm4d normcdf normcdfinv pow rcbrt remainder
    remquo rhypot rint rnorm rnorm3d rnorm4d round rsqrt scalbln scalbn sin sincos sincospi sinh
    sinpi sqrt tan tanh tgamma trunc y0 y1 yn
"""
_RUNTIME = """
    abs labs llabs min max umin umax llmin llmax ullmin ullmax isnan isinf isfinite signbit printf
    malloc free memcpy memset clock clock64 size_t ptrdiff_t clock_t dim3 threadIdx blockIdx
    blockDim gridDim warpSize NULL assert
"""
# What CUDA declares before any source is read.
_BUILT_IN = frozenset(
    [*_RUNTIME.split(), *(name + suffix for name in _MATH.split() for suffix in ("", "f"))]
)
_PTX = frozenset({"WARP_SZ", "vprintf"})


def require_identifier(name: str) -> None:
    if not _IDENTIFIER.fullmatch(name) or _RESERVED.fullmatch(name):
        raise PtxspliceError(
            f"{name} cannot name a C++ function", hint="give the callee another name"
        )


def is_taken(name: str) -> bool:
    """Whether CUDA, HIP or PTX is known to have a meaning of its own for the name."""
    return name in _BUILT_IN or name in _PTX


def require_free(name: str) -> None:
    if is_taken(name):
        other = alternative(name)
        raise PtxspliceError(
            f"{name} cannot name a callee, because CUDA declares that name itself",
            hint=f'keep the file and rename the function: --name {other}, or name="{other}" in a '
            "recipe",
        )


def alias(variable: str) -> str:
    """What a callee may call a variable of the kernel's module whose own name C++ cannot use."""
    return "module_" + variable.replace("$", "S").replace("%", "P")


def alternative(name: str) -> str:
    return f"port_{name.lstrip('_')}"
