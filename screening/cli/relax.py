"""`hullscan relax` and `hullscan verify`"""

from pathlib import Path
from typing import Annotated

import typer

from screening.cli.options import (
    ActorCount,
    AsJson,
    Competitors,
    EnergyScale,
    ForceOverwrite,
    PotentialName,
    RayAddress,
    ReferenceFile,
    ShowDashboard,
)

app = typer.Typer()

RAY_FROM = 20_000  # compounds
VERIFIED_COUNT = 20

Compounds = Annotated[
    list[str],
    typer.Argument(
        metavar="FORMULA|FILE…",
        help="Formulas such as KMgF2H; CIF, POSCAR and extxyz files; or tables such as a screen's.",
    ),
]
PrototypeName = Annotated[
    str, typer.Option("--prototype", help="The prototype for formulas: a name or a file.")
]
OutputFile = Annotated[Path | None, typer.Option("--out", help="A .parquet, .extxyz or .cif file to write.")]


@app.command("relax")
def print_relaxations(
    inputs: Compounds,
    prototype: PrototypeName = "ABC2D",
    potential: PotentialName = None,
    energy_scale: EnergyScale = None,
    competitors: Competitors = True,
    reference: ReferenceFile = None,
    out: OutputFile = None,
    as_json: AsJson = False,
    force: ForceOverwrite = False,
    actors: ActorCount = None,
    ray: RayAddress = None,
    dashboard: ShowDashboard = False,
) -> None:
    """Relax formulas or structures with a universal potential, and give their hull distances."""
    _evaluate_inputs(
        inputs,
        prototype,
        potential,
        energy_scale,
        reference,
        out,
        as_json,
        force,
        (actors, ray, dashboard),
        competitors=competitors,
    )


@app.command("verify")
def print_verifications(
    inputs: Compounds,
    prototype: PrototypeName = "ABC2D",
    potential: PotentialName = None,
    energy_scale: EnergyScale = None,
    top: Annotated[
        int, typer.Option(min=1, help="Check only so many, nearest the hull first; relax the others.")
    ] = VERIFIED_COUNT,
    reference: ReferenceFile = None,
    out: OutputFile = None,
    as_json: AsJson = False,
    force: ForceOverwrite = False,
    actors: ActorCount = None,
    ray: RayAddress = None,
    dashboard: ShowDashboard = False,
) -> None:
    """Relax compounds, search for their missing competitors and their distortions, and compute phonons."""
    _evaluate_inputs(
        inputs,
        prototype,
        potential,
        energy_scale,
        reference,
        out,
        as_json,
        force,
        (actors, ray, dashboard),
        verified_count=top,
    )


def _evaluate_inputs(
    inputs: list[str],
    prototype: str,
    potential: str | None,
    energy_scale: str | None,
    reference: Path | None,
    out: Path | None,
    as_json: bool,
    force: bool,
    ray_options: tuple[int | None, str | None, bool],
    competitors: bool = True,
    verified_count: int = 0,
) -> None:
    from dft.core.progress import console
    from dft.hull import load_reference
    from screening.cli.output import check_output_file, print_relaxed_table, use_shard_directory
    from screening.engine.placement import connect_if_needed
    from screening.spaces.catalogue import find_prototype
    from screening.stability.compounds import StabilityEvaluator, create_potential, read_compounds
    from screening.stability.output import SUFFIXES, is_relax_output, write_relaxations

    def check_output(path: Path) -> None:
        check_output_file(path, SUFFIXES, [*inputs, prototype, reference], "relax", is_relax_output, force)

    if out:
        check_output(out)
    relaxer = create_potential(potential, energy_scale)
    compounds = read_compounds(inputs, find_prototype(prototype))
    evaluator = StabilityEvaluator(load_reference(reference), relaxer, competitors)
    with use_shard_directory(out) as directory:
        with connect_if_needed(*ray_options, is_large=len(compounds) >= RAY_FROM) as placement:
            options = {"directory": directory, "progress": len(compounds) > 1 or console.is_terminal}
            evaluator = evaluator.with_options(**options, **placement)
            if verified_count:
                table = evaluator.verify_compounds(compounds, verified_count)
            else:
                table = evaluator.evaluate_compounds(compounds)
        if out:
            check_output(out)  # another program may have created it meanwhile
            prototypes = {compound.prototype for compound in compounds}
            count = write_relaxations(out, table, prototypes.pop() if len(prototypes) == 1 else None)
    print_relaxed_table(table, ["formula", "e_form", "e_above_hull"], as_json, is_preview=bool(out))
    if out:
        omitted = f"; {len(table) - count:,} without a relaxed cell are left out" * (count < len(table))
        console.print(f"Wrote {count:,} compounds to {out}{omitted}.")
