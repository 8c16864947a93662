import re
import runpy

import numpy as np
import pytest

import ptxsplice
from ptxsplice import triton_descriptor, triton_plan
from ptxsplice.source import PtxspliceWarning
from ptxsplice.triton import arrays
from tests.support import ROOT

triton = pytest.importorskip("triton")

from tests.triton_plans import kernels  # noqa: E402


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))


@pytest.mark.parametrize(
    ("case", "target"),
    [*((each, "sm_90") for each in kernels.CASES), (kernels.host_descriptors, "sm_80")],
)
def test_a_plan_runs_as_the_launch_would(case, target, tmp_path):
    kernel, grid, args, options, name, expected = case(np.copy, triton_descriptor)
    ptxsplice.save_plan(
        triton_plan(kernel, grid, *args, target=target, **options), tmp_path / "plan.toml"
    )
    np.testing.assert_array_equal(ptxsplice.run(tmp_path)[name], expected)


@pytest.mark.gpu
@pytest.mark.parametrize("case", kernels.CASES)
def test_a_plan_has_the_launchers_own_kernel_and_results(case):
    import torch
    from triton.tools.tensor_descriptor import TensorDescriptor

    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    kernel, grid, args, options, name, expected = case(
        lambda array: torch.tensor(array, device="cuda"), TensorDescriptor.from_tensor
    )
    plan = triton_plan(kernel, grid, *args, **options)
    assert plan.open_module().text == kernel[grid](*args, **options).asm["ptx"]
    output = args[kernel.arg_names.index(name)]
    np.testing.assert_array_equal(getattr(output, "base", output).cpu().numpy(), expected)
    for backend in "cpu", "cuda":
        np.testing.assert_array_equal(ptxsplice.run(plan, backend=backend)[name], expected)


def test_autotuning_takes_the_first_configuration_that_agrees():
    configs = [
        triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in ((32, 1), (64, 4))
    ]
    guided = triton.heuristics({"flip": lambda args: args["n"] > 50})(kernels.scale)
    tuned, x = triton.autotune(configs, key=[])(guided), np.ones(100, np.float32)
    args = (
        tuned,
        lambda meta: (triton.cdiv(100, meta["BLOCK"]),),
        x,
        0 * x,
        np.int64(100),
        1,
        (0.5, 3),
        None,
    )
    with pytest.warns(PtxspliceWarning, match="first of 2 configurations"):
        assert triton_plan(*args, tiny=0.0).launches[0].grid == (4, 1, 1)
    plan = triton_plan(*args, tiny=0.0, BLOCK=64)
    assert (plan.launches[0].block, ptxsplice.run(plan)["out_ptr"][99]) == ((128, 1, 1), -3.5)


@pytest.mark.parametrize(
    ("kernel", "grid", "args", "options", "words"),
    [
        (print, 1, [], {}, "not a compiled Triton kernel"),
        (kernels.doubled, 1, [], {}, "its parameters are x_ptr, rows, COLUMNS"),
        (kernels.doubled, 1, [np.zeros(4, complex), 1, 32], {}, "argument x_ptr"),
        (kernels.doubled, 1, [np.zeros(4), 1, 32], {"warps": 2}, "warps"),
        (kernels.doubled, 1, [np.zeros(4), 1, 32], {"target": "gfx1201"}, "no target"),
        (kernels.doubled, 1, [np.zeros(4), 1, 36], {}, "power of 2"),
        (kernels.doubled, (0,), [np.zeros(4, np.float32), 40, 32], {}, "at least 1"),
    ],
)
def test_what_cannot_be_launched_is_refused(kernel, grid, args, options, words):
    with pytest.raises(ptxsplice.PtxspliceError, match=words):
        triton_plan(kernel, grid, *args, **options)


def test_a_buffer_holds_an_arrays_memory():
    x, y, z = (np.arange(24, dtype=np.int16).reshape(2, 3, 4) for _ in range(3))
    views = {"turned": x.transpose(2, 0, 1), "rows": y[:, :1], "back": z[1, 1, ::-1]}
    turned, rows, back = arrays.buffers({name: arrays.View(each) for name, each in views.items()})
    np.testing.assert_array_equal(turned.data, x)
    np.testing.assert_array_equal(rows.data, np.arange(16))
    np.testing.assert_array_equal(back.data, [16, 17, 18, 19])
    assert arrays.pointer_to("back", arrays.View(views["back"])).offset == 6


def test_the_manuals_example_passes(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/guides/triton.md").read_text(), re.S)[
        1
    ]
    (path := tmp_path / "test_example.py").write_text(example)
    tests = [each for name, each in runpy.run_path(str(path)).items() if name.startswith("test_")]
    assert len(tests) == 3
    for test in tests:
        test()


def test_a_kernel_that_was_copied_names_its_own_file(tmp_path):
    source = "import triton, triton.language as tl\n@triton.jit\ndef one(x):\n    tl.store(x, 1)\n"
    for name in "first.py", "second.py":
        (tmp_path / name).write_text(source)
        kernel = runpy.run_path(str(tmp_path / name))["one"]
        text = triton_plan(kernel, (1,), np.zeros(1, np.int32)).open_module().text
        assert str(tmp_path / name) in text
