"""`hullscan predict`"""

from typing import Annotated

import typer

from screening.cli.options import AsJson, ModelFile, ReferenceFile

app = typer.Typer()


@app.command("predict")
def print_predictions(
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="FORMULA|FILE…", help="Formulas such as KMgF2H, or CIF, POSCAR and extxyz files."
        ),
    ],
    prototype: Annotated[str, typer.Option(help="The prototype for formulas: a name or a file.")] = "ABC2D",
    reference: ReferenceFile = None,
    model: ModelFile = None,
    as_json: AsJson = False,
) -> None:
    """Predict the hull distance of formulas or structures.

    A formula in site order is read in that order. For any other, the lowest assignment to the sites is given.
    """
    from dft.core.progress import console
    from screening.cli.output import list_filled_columns, print_rows
    from screening.engine.inputs import parse_site_numbers
    from screening.engine.predict import predict as predict_rows
    from screening.engine.targets import TARGET_NOTES, load_optional_reference, warn_of_unfamiliar_prototype
    from screening.spaces.catalogue import find_prototype
    from training.model import Model

    network, phases = Model.load(model), load_optional_reference(reference)
    rows = predict_rows(inputs, network, phases.hull if phases else None, prototype, reference=phases)
    filled = list_filled_columns(rows, [key for key in rows[0] if key != "target"])
    if all(row["source"] == row["formula"] for row in rows):
        filled.remove("source")
    print_rows(rows, as_json=as_json, columns=filled)
    template = find_prototype(prototype)
    if any(row[template.sites[0]] for row in rows):  # some inputs are formulas
        warn_of_unfamiliar_prototype(network, template.name)
    if not as_json:
        for row in rows:
            if row[template.sites[0]] and parse_site_numbers(row["source"], template) is None:
                assignment = ", ".join(f"{site}={row[site]}" for site in template.sites)
                console.print(f"{row['source']} is not in site order; its lowest assignment is {assignment}.")
        console.print(TARGET_NOTES[rows[0]["target"]])
