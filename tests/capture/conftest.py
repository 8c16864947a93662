"""program.cpp, to be run on the stand-in for the driver or on a GPU."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import ptxsplice
from ptxsplice.toolchain import locate, ptxas

PROGRAMS = Path(__file__).parent / "programs"
PTX = PROGRAMS / "kernels.ptx"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A folder with the program, the stand-in, and the kernels as a fatbin and as a cubin."""
    includes = [root / "include" for root in locate.roots()]
    includes += [root / "extras/CUPTI/include" for root in locate.roots()]
    includes = [each for each in includes if each.is_dir()]
    headers = [any((e / name).exists() for e in includes) for name in ("cuda.h", "cupti.h")]
    if not (all(headers) and shutil.which("c++") and ptxas.available()):
        pytest.skip("a C++ compiler, ptxas, and the headers of CUDA and CUPTI are needed")
    folder = tmp_path_factory.mktemp("built")
    compiler = ["c++", "-std=c++17", "-w", "-pthread", *(f"-I{each}" for each in includes)]
    library = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-ldl"]
    (folder / "kernels.cubin").write_bytes(ptxas.assemble(PTX.read_text(), fuse=True).cubin)
    images = [f"--image3=kind=ptx,sm=90,file={PTX}", "--image3=kind=elf,sm=90,file=kernels.cubin"]
    for command in (
        [*compiler, PROGRAMS / "stand_in.cpp", "-o", "libcuda.so.1", *library],
        [*compiler, PROGRAMS / "program.cpp", "libcuda.so.1", "-o", "program"],
        [locate.program("fatbinary"), "--create=kernels.fatbin", "-64", *images],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return folder


class Runs:
    """Each method runs the program, and leaves the words that it printed in `printed`."""

    def __init__(self, built, folder):
        self.built, self.folder, self.printed = built, folder, []
        self.captures = folder / "captures"

    def command(self, actions, image="kernels.fatbin"):
        return [str(self.built / "program"), str(self.built / image), *actions.split()]

    def plain(self, actions):
        return subprocess.check_output(self.command(actions), text=True).split()

    def list(self, actions, **options):
        return self._watched(ptxsplice.list_launches, [], actions, [], options)

    def capture(self, actions, **options):
        return self._watched(ptxsplice.capture_launches, [], actions, [self.captures], options)

    def swap(self, kernels, actions, **options):
        return self._watched(ptxsplice.swap_kernels, [kernels], actions, [], options)

    def changed(self, *pairs, mark="subtracts"):
        """A file of the kernels with some text replaced, and the stand-in's mark for that."""
        text = PTX.read_text()
        for old, new in pairs or [("add.rn.f32", "sub.rn.f32")]:
            assert old in text
            text = text.replace(old, new)
        path = self.folder / f"{mark}.ptx"
        path.write_text(f"{text}\n.visible .global .u32 {mark};\n")
        return path

    def _watched(self, function, before, actions, after, options):
        image = options.pop("image", "kernels.fatbin")
        command = self.command(actions, image) if isinstance(actions, str) else actions
        with open(self.folder / "printed", "w+") as file:
            report = function(*before, command, *after, stdout=file.fileno(), **options)
            file.seek(0)
            self.printed = file.read().split()
        assert not any(
            "a fault in ptxsplice" in str(each) for each in (*report.problems, *report.skipped)
        )
        return report


@pytest.fixture
def stand_in(built, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{built}:{os.environ.get('LD_LIBRARY_PATH', '')}")
    monkeypatch.setenv("PTXSPLICE_CUPTI", str(built / "libcuda.so.1"))
    monkeypatch.setattr("ptxsplice.cuda.why_unavailable", lambda: "there is no GPU")
    return Runs(built, tmp_path)


@pytest.fixture
def gpu(built, tmp_path):
    return Runs(built, tmp_path)


@pytest.fixture(params=["stand_in", pytest.param("gpu", marks=pytest.mark.gpu)])
def runs(request):
    return request.getfixturevalue(request.param)
