"""`hullscan alloy`: enumerate, calculate, fit, predict and search."""

from __future__ import annotations

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dft.core.errors import InputError
from screening.cli.options import DEFAULT_DIRECTORY, AsJson, CampaignDirectory
from screening.cli.output import print_rows

if TYPE_CHECKING:
    from dft.calculators.calculator import Calculator

app = typer.Typer()
alloy = typer.Typer(
    help="Binary alloys on fcc, bcc and hcp, with five surrogate models.", no_args_is_help=True
)
app.add_typer(alloy, name="alloy")

Lattices = Annotated[str, typer.Option("--lattice", help="Some of fcc, bcc and hcp, with commas.")]
MaxAtoms = Annotated[int, typer.Option(help="The largest cell.")]
Volumes = Annotated[
    list[str] | None,
    typer.Option(
        "--volume", help="An element's volume in Å³/atom, as in Cu=12.0.", show_default="the measured one"
    ),
]
CalculatorName = Annotated[
    str | None,
    typer.Option("--calculator", help="potential, vasp, espresso or replay.", show_default="potential"),
]
SettingsFile = Annotated[
    Path | None, typer.Option("--settings", help="A campaign file, for its calculator and its database.")
]
Relax = Annotated[bool, typer.Option("--relax", help="Relax each structure; else it stays as enumerated.")]
Vegard = Annotated[bool, typer.Option("--vegard", help="First scale each cell to Vegard's law.")]
ALL_LATTICES = "fcc,bcc,hcp"
METHODS = "ce, mbtr-krr, mbtr-dnn, soap-gp or mtp."


@alloy.command("enumerate")
def enumerate_structures(
    lattice: Lattices = ALL_LATTICES,
    max_atoms: MaxAtoms = 8,
    name: Annotated[str, typer.Option("--alloy", help="The two elements.")] = "AgCu",
    volume: Volumes = None,
    as_json: AsJson = False,
) -> None:
    """List the symmetrically distinct structures: their counts, or with --json each one."""
    from screening.spaces.alloys import AlloySpace

    space = AlloySpace(name, lattice.split(","), max_atoms, _parse_volumes(volume))
    print_rows(space.to_rows() if as_json else space.count_structures(), as_json=as_json)


@alloy.command("calculate")
def calculate_structures(
    alloys: Annotated[
        list[str] | None, typer.Argument(help="Such as CuPt.", show_default="the paper's ten")
    ] = None,
    lattice: Lattices = ALL_LATTICES,
    max_atoms: MaxAtoms = 8,
    volume: Volumes = None,
    calculator: CalculatorName = None,
    settings: SettingsFile = None,
    relax: Relax = False,
    workers: Annotated[
        int, typer.Option(min=0, max=1024, help="Also run them on this many local workers.")
    ] = 0,
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    as_json: AsJson = False,
) -> None:
    """Queue every structure of these alloys. By default: the paper's 15,950 unrelaxed calculations."""
    from dft.core.progress import console
    from screening.alloy_search.calculate import calculate_alloys
    from screening.spaces.alloys import TEN_ALLOYS, AlloySpace

    spaces = [
        AlloySpace(name, lattice.split(","), max_atoms, _parse_volumes(volume))
        for name in alloys or TEN_ALLOYS
    ]
    configured_calculator, options = _create_calculator(calculator, settings, relax, workers)
    rows = calculate_alloys(spaces, configured_calculator, directory, **options)
    print_rows(rows, as_json=as_json)
    if any(row["waiting"] for row in rows):
        console.print(f"They are queued. Run them with: hullscan worker --dir {directory}")


@alloy.command("fit")
def fit_model(
    table: Annotated[
        Path | None, typer.Argument(help="Structures and energies.", show_default="--dir")
    ] = None,
    method: Annotated[str, typer.Option(help=METHODS)] = "soap-gp",
    out: Annotated[Path, typer.Option(help="The model's file.")] = Path("alloy.safetensors"),
    column: Annotated[str | None, typer.Option(help="The energies.", show_default="energy or e_form")] = None,
    train: Annotated[
        float,
        typer.Option(help="Each alloy's training set, as a count or a fraction; the rest is the test set."),
    ] = 0.8,
    vegard: Vegard = False,
    volume: Volumes = None,
    seed: Annotated[int, typer.Option(min=0, help="For the split.")] = 0,
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    campaign: Annotated[
        str | None, typer.Option(help="Only this one of the directory's alloy campaigns.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Fit one model to all alloys of a table or a campaign directory, and print its test errors."""
    from dft.core.progress import console
    from training.alloys.dataset import read_alloy_table, score
    from training.alloys.model import check_method

    check_method(method)
    if not (0 < train <= 1 or (train > 1 and train.is_integer())):
        raise InputError(f"--train is {train:g}: give a fraction up to 1, or a whole number")
    if volume and not vegard:
        raise InputError("--volume only has an effect with --vegard")
    if out.is_dir() or (table and out.resolve() == table.resolve()):
        raise InputError(f"--out {out}: that is {'a directory' if out.is_dir() else 'the table itself'}")
    if table:
        data = read_alloy_table(
            table, column, vegard=vegard, volumes=_parse_volumes(volume), lattice_only=method == "ce"
        )
    else:
        from dft.store import open_store
        from screening.alloy_search.stored import load_alloy_dataset

        with open_store(directory, create=False) as store:
            data = load_alloy_dataset(store, campaign)
    training, test = data.split(int(train) if train > 1 else train, seed)
    try:
        model = training.fit(method)
        rows = [row | {"model_labelled": data.model_labelled} for row in score(model, training, test)]
    except InputError as error:
        raise InputError(f"{table or directory}: {error}") from None
    model.save(out)
    console.print(f"Wrote {out}.")
    print_rows(rows if as_json else _convert_to_mev(rows, "mae", "rmse"), as_json=as_json)


@alloy.command("predict")
def predict_energies(
    files: Annotated[list[Path], typer.Argument(help="CIF, POSCAR or extxyz files.")],
    model: Annotated[Path, typer.Option(help="A file from `alloy fit` or `alloy search`.")],
    vegard: Vegard = False,
    as_json: AsJson = False,
) -> None:
    """Predict the formation energies of structures."""
    from dft.io.structures import read_crystals
    from training.alloys.model import AlloyModel

    loaded_model, rows = AlloyModel.load(model), []
    for file in files:
        crystals = read_crystals(file)
        try:
            predicted = loaded_model.predict(crystals, vegard=vegard)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        sigmas = [None] * len(crystals) if predicted.sigma is None else predicted.sigma.tolist()
        for crystal, e_form, sigma in zip(crystals, predicted.e_form.tolist(), sigmas, strict=True):
            rows.append({"file": str(file), "formula": crystal.formula, "e_form": e_form, "sigma": sigma})
    print_rows(rows if as_json else _convert_to_mev(rows, "e_form", "sigma"), as_json=as_json)


@alloy.command("search")
def search_ground_states(
    name: Annotated[str, typer.Argument(metavar="ALLOY", help="Such as CuPt.")],
    lattice: Lattices = ALL_LATTICES,
    max_atoms: MaxAtoms = 12,
    volume: Volumes = None,
    method: Annotated[str | None, typer.Option(help=METHODS, show_default="--model's, or soap-gp")] = None,
    model: Annotated[Path | None, typer.Option(help="Start from this file of `alloy fit`.")] = None,
    rounds: Annotated[int, typer.Option(help="Each ranks, calculates and refits.")] = 4,
    budget: Annotated[int, typer.Option(help="Calculations per round.")] = 50,
    cutoff: Annotated[float, typer.Option(help="eV/atom: only those predicted this near the hull.")] = 0.01,
    calculator: CalculatorName = None,
    settings: SettingsFile = None,
    relax: Relax = False,
    workers: Annotated[
        int, typer.Option(min=0, max=1024, help="0 leaves the jobs to `hullscan worker`.")
    ] = 1,
    seed: Annotated[int, typer.Option(help="For the random draws.")] = 0,
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    campaign: Annotated[str | None, typer.Option(help="Its name.", show_default="the alloy's")] = None,
    as_json: AsJson = False,
) -> None:
    """Find an alloy's ground states and draw its hull. The same command resumes."""
    from screening.alloy_search.search import Search
    from screening.spaces.alloys import AlloySpace
    from training.alloys.model import AlloyModel

    space = AlloySpace(name, lattice.split(","), max_atoms, _parse_volumes(volume))
    start = AlloyModel.load(model) if model else None
    configured_calculator, options = _create_calculator(calculator, settings, relax, workers)
    method = method or (start.metadata.method if start else Search.method)
    potential = options.pop("potential")
    rows = Search(space, configured_calculator, method, start, rounds, budget, cutoff, seed, potential).run(
        directory, name=campaign, **options
    )
    print_rows(rows if as_json else _convert_to_mev(rows, "e_form", "e_above_hull"), as_json=as_json)


def _parse_volumes(assignments: list[str] | None) -> dict[str, float]:
    from dft.core.elements import get_atomic_number

    volumes = {}
    for text in assignments or []:
        symbol, _, value = map(str.strip, text.partition("="))
        try:
            get_atomic_number(symbol)
            volumes[symbol] = float(value)
        except ValueError:
            raise InputError(f"--volume {text}: give an element and its Å³/atom, as in Cu=12.0") from None
    return volumes


def _create_calculator(
    name: str | None, file: Path | None, relax: bool, workers: int
) -> tuple[Calculator, dict[str, Any]]:
    """The calculator, and the arguments that say how its jobs are pre-relaxed, stored and run."""
    from screening.campaign.file import read_settings
    from screening.campaign.settings import Settings

    name = name and name.lower()
    if file:
        settings = read_settings(file, **({"calculator": name} if name else {}))
    elif name in (None, "potential", "vasp", "espresso"):
        settings = Settings.model_validate({"calculator": name or "potential"})
    else:
        raise InputError(
            f"--calculator {name}: choose potential, vasp or espresso, or replay with --settings"
        )
    calculator = settings.get_calculator()
    if "relaxation" in type(calculator).model_fields:
        calculator = calculator.model_copy(update={"relaxation": relax})
    if not calculator.runs_here:
        workers = 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # treat a batch system's SIGTERM as Ctrl-C
    return calculator, {
        "potential": settings.potential,
        "workers": workers,
        "mongodb": settings.mongodb and settings.mongodb.get_secret_value(),
    }


def _convert_to_mev(rows: list[dict[str, Any]], *keys: str) -> list[dict[str, Any]]:
    """For tables: orderings differ by less than the three decimals of an eV that a table shows."""
    return [
        {
            f"{key} (meV/atom)" if key in keys else key: f"{1000 * value:.1f}"
            if key in keys and value is not None
            else value
            for key, value in row.items()
        }
        for row in rows
    ]
