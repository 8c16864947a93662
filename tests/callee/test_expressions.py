"""What a header says of the inputs that are not passed."""

import re
import shutil
import subprocess

import pytest

from ptxsplice.callee.header import header
from ptxsplice.rewrite.abi import abi
from tests.rewrite.kernels import between, kernel, words
from tests.rewrite.test_abi import TWO_PHASES

CHEAP = """mov.u32 %r15, %laneid; ld.param.u32 %r14, [table+4]; ld.param.s8 %r13, [table];
sub.s32 %r1, %r15, 9; shr.s32 %r2, %r1, 1; shr.u32 %r3, %r1, %r0; shl.b32 %r4, %r14, %r0;
mad.lo.s32 %r5, %r1, -3, %r14; min.s32 %r6, %r1, %r0; max.u32 %r7, %r1, %r0;
setp.lt.s32 %p0, %r1, 5; not.pred %p1, %p0; selp.b32 %r8, %r13, -2, %p1;
cvt.s16.s32 %r9, %r1; mul.wide.s32 %rd2, %r1, %r14;
shr.u64 %rd3, %rd2, 20; cvt.u32.u64 %r10, %rd3; xor.b32 %r11, %r1, 0x80000001; neg.s32 %r12, %r0;
"""
STUBS = """#include <stdio.h>
static unsigned thread;
#define __device__
#define _Float16 short
#define __builtin_amdgcn_workitem_id_x() thread
#define __builtin_amdgcn_mbcnt_lo(mask, add) 0
#define __builtin_amdgcn_mbcnt_hi(mask, add) thread
#include "f.h"
void f::body(const In&, Out&) {}
"""


def test_hip_works_out_what_the_kernel_does(tmp_path):
    if not shutil.which("clang"):
        pytest.skip("no clang")
    stores = " ".join(f"st.global.u32 [%rd1+{4 * n}], %r{n + 1};" for n in range(12))
    module = kernel(CHEAP + stores)
    found = abi(module, between(module, "st.global"), name="f", dialect="zluda")
    names = {value.register.name: value.name for value in found.live_in}
    prints = "".join(f'printf("%u ", in.{names[f"%r{n + 1}"]}());' for n in range(12))
    (tmp_path / "f.h").write_text(header(found, "hip"))
    (tmp_path / "main.cpp").write_text(
        f"{STUBS}int main() {{ f::In in; in.param8 = 130 - 256; in.param12 = 0x89888786;"
        f"for (thread = 0; thread < 64; ++thread) {{ {prints} }} }}"
    )
    subprocess.run(["clang", "-std=c++17", "main.cpp", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout
    assert list(map(int, printed.split())) == [word for row in words(module) for word in row[:12]]


def test_a_withheld_fragment_has_its_type_and_each_registers_address():
    text = header(abi(kernel(TWO_PHASES), "P1", name="f", withhold=["P1_a"]))
    assert "struct P1_A : Fragment<f16, 2>" in text
    assert re.findall(r"P1_a\.reg\[(\d)\]: .* offset (.*)", text) == [
        ("0", "64*tid.x"),
        ("1", "4 + 64*tid.x"),
    ]
