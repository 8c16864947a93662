"""Remakes the emulator's fixtures: python -m tests.emulator.generators STEP

build   compiles the cases into tests/cases (needs Triton and nvcc)
record  runs the cases and the forms on the GPU, and stores its answers
check   runs the cases on the CPU and compares
"""

import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

from ptxsplice import session
from ptxsplice.source import PtxspliceError
from tests.emulator.generators.forms import FORMS, answer, digest

TESTS = Path(__file__).resolve().parents[2]
RECORDED = TESTS / "emulator" / "recorded.json"
folder_option = click.option("--folder", type=Path, default=TESTS / "cases")


@click.group(help=__doc__)
def main():
    pass


@main.command()
@folder_option
@click.option("--survey", is_flag=True, help="Build the wider sweep; give it another --folder.")
def build(folder, survey):
    from tests.emulator.generators import from_cuda, from_triton

    for source in (from_cuda, from_triton):
        for name, make in (source.survey() if survey else source.KEPT).items():
            make().save(folder / name)


def form_on_gpu(name):
    return answer(FORMS[name](), backend="cuda")


def on_gpu(job):
    """The outputs of a plan file; None, with a message, if it does not run."""
    try:
        return dict(session.run(job, backend="cuda").outputs)
    except PtxspliceError as error:
        click.echo(f"{job}: {error}", err=True)
        return None


@main.command()
@folder_option
def record(folder):
    plans = sorted(folder.glob("*/plan.toml"))
    with ProcessPoolExecutor(4) as pool:
        for plan, outputs in zip(plans, pool.map(on_gpu, plans), strict=True):
            if outputs:
                np.savez_compressed(plan.with_name("expected.npz"), **outputs)
        digests = dict(zip(FORMS, pool.map(form_on_gpu, FORMS), strict=True))
    RECORDED.write_text(json.dumps(digests, indent=0) + "\n")


@main.command()
@folder_option
def check(folder):
    wrong = []
    for plan in sorted(folder.glob("*/plan.toml")):
        outputs = session.run(plan, model="sm_90").outputs
        if digest(outputs) != digest(dict(np.load(plan.with_name("expected.npz")))):
            wrong.append(plan.parent.name)
    if wrong:
        raise click.ClickException(f"the CPU differs from the GPU on {', '.join(wrong)}")
    click.echo("every case equals the GPU's answer")


if __name__ == "__main__":
    main()
