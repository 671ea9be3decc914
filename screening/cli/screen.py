"""`hullscan screen`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from dft.core.errors import InputError
from screening.cli.options import (
    ActorCount,
    AsJson,
    Competitors,
    EnergyScale,
    ForceOverwrite,
    ModelFile,
    PotentialName,
    RayAddress,
    ReferenceFile,
    ShowDashboard,
)
from screening.cli.output import (
    PREVIEW_ROWS,
    check_output_file,
    list_filled_columns,
    print_relaxed_table,
    print_rows,
    use_shard_directory,
)

app = typer.Typer()

# Graphs through the full network: about a minute on two cores, against ten seconds to start Ray and actors.
RAY_FROM = 4_000_000


def _create_space_option(text: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Space", show_default=False, **options)


@app.command("screen")
def screen_to_file(
    out: Annotated[Path, typer.Option(help="The Parquet file to write.")],
    cutoff: Annotated[float, typer.Option(help="The highest hull distance to keep, in eV/atom.")] = 0.2,
    exact: Annotated[bool, typer.Option("--exact", help="Use no filter, however large the space.")] = False,
    top: Annotated[
        int | None, typer.Option(min=1, help="Keep only this number of the lowest compounds.")
    ] = None,
    relax: Annotated[
        bool, typer.Option("--relax", help="Relax all that pass the cutoff with a potential.")
    ] = False,
    potential: PotentialName = None,
    energy_scale: EnergyScale = None,
    competitors: Competitors = True,
    reference: ReferenceFile = None,
    model: ModelFile = None,
    as_json: AsJson = False,
    force: ForceOverwrite = False,
    prototype: Annotated[
        str, _create_space_option("A built-in name (by default ABC2D) or a structure file.")
    ] = "ABC2D",
    elements: Annotated[
        str | None, _create_space_option("As in K,Mg,F,H. By default 64 from H to Bi.")
    ] = None,
    site: Annotated[
        list[str] | None, _create_space_option("Other elements for a site, as in A=K,Rb. Repeatable.")
    ] = None,
    variants: Annotated[str | None, _create_space_option("The c/a ratios to try, as in 0.9,1.1.")] = None,
    repeats: Annotated[bool, _create_space_option("Let sites take the same element.", "--repeats")] = False,
    must_contain: Annotated[str, _create_space_option("As in O,Li/Na: oxygen, and lithium or sodium.")] = "",
    exclude: Annotated[str, _create_space_option("Elements that no site may take.")] = "",
    charge_neutral: Annotated[
        bool, _create_space_option("Keep only neutral compounds.", "--charge-neutral")
    ] = False,
    oxidation_states: Annotated[
        list[str] | None, _create_space_option("For --charge-neutral, as in Fe=2,3. Repeatable.")
    ] = None,
    actors: ActorCount = None,
    ray: RayAddress = None,
    dashboard: ShowDashboard = False,
) -> None:
    """Rank every compound of a space, and write those near the hull."""
    from pydantic import ValidationError

    from dft.core.progress import console
    from screening.spaces import SpaceSettings, build_space

    if not relax and (potential or energy_scale or not competitors):
        raise InputError("--potential, --energy-scale and --no-competitors have no effect without --relax")
    sites: dict[str, list[str]] = {}
    for name, _, listed in (text.partition("=") for text in site or ()):
        sites.setdefault(name.strip(), []).extend(
            listed.split(",") if " " in name.strip() else _split_items(listed)
        )
    try:
        settings = SpaceSettings.model_validate(
            {
                "prototype": prototype,
                "elements": None if elements is None else _split_items(elements),
                "sites": sites,
                "variants": None if variants is None else _split_items(variants),
                "repeats": repeats,
                "must_contain": [group.split("/") for group in _split_items(must_contain)],
                "exclude": _split_items(exclude),
                "charge_neutral": charge_neutral,
                "oxidation_states": {
                    symbol.strip(): _split_items(states)
                    for symbol, _, states in (text.partition("=") for text in oxidation_states or ())
                },
            }
        )
    except ValidationError as error:
        first = error.errors()[0]
        option = str(first["loc"][0]).replace("_", "-").replace("sites", "site")
        raise InputError(f"--{option}: {first['msg'].removeprefix('Value error, ')}") from None
    space = build_space(settings)

    from screening.engine.placement import connect_if_needed
    from screening.engine.ranking import is_screen_output, write_parquet
    from screening.engine.screen import estimate_work, uses_filter
    from screening.engine.targets import load_optional_reference
    from screening.stability.ranking import announce_screen, describe_ranking, rank_space
    from training.model import Model

    def check_output() -> None:
        check_output_file(out, (".parquet", ".pq"), [reference, model], "screen", is_screen_output, force)

    check_output()
    network, phases, evaluator = Model.load(model), load_optional_reference(reference, relax), None
    if relax:
        from screening.stability.compounds import StabilityEvaluator, create_potential

        assert phases is not None
        evaluator = StabilityEvaluator(
            phases, create_potential(potential, energy_scale), competitors, network
        )
    announce_screen(space, network, phases, cutoff)
    exact = exact or not uses_filter(space, cutoff)
    is_large = estimate_work(space, exact) >= RAY_FROM
    with use_shard_directory(out) as directory:
        with connect_if_needed(actors, ray, dashboard, is_large=is_large, prefers_actors=exact) as placement:
            options = {"directory": directory, "progress": True, **placement}
            result = rank_space(
                space, network, phases, evaluator, cutoff=cutoff, exact=exact, top=top, **options
            )
        if audit := result.audit:
            console.print(
                f"The network scored {audit.scored / space.size:.1%} of the space. By audit, recall is "
                f"{audit.recall:.2%} ± {audit.error:.2%}, "
                f"and at least {audit.lower_bound:.1%} at 95% confidence."
            )
        check_output()  # another program may have created it during the screen
        write_parquet(out, result.table, describe_ranking(space, network, phases, evaluator, cutoff, result))
    shown = result.table.drop_columns(["index", "variant"])
    if relax:
        leading = ["formula", *space.sites, "c_over_a", "e_above_hull", "predicted", "e_form"]
        print_relaxed_table(shown, leading, as_json, is_preview=True)
    else:
        rows = (shown if as_json else shown.slice(0, PREVIEW_ROWS)).to_pylist()
        print_rows(rows, as_json=as_json, columns=list_filled_columns(rows, shown.column_names))
    console.print(f"Wrote {len(shown):,} compounds to {out}.")


def _split_items(text: str) -> list[str]:
    return text.replace(",", " ").split()
