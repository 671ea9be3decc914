"""`hullscan train` and `hullscan evaluate`."""

from __future__ import annotations

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dft.core.errors import InputError
from screening.cli.options import DEFAULT_DIRECTORY, AsJson, CampaignDirectory, ModelFile, ReferenceFile
from screening.cli.output import print_rows

if TYPE_CHECKING:
    from dft.core.crystal import Crystal
    from training.sources import StructureDataset

app = typer.Typer()

Table = Annotated[
    Path | None,
    typer.Argument(help="A CSV or Parquet table of labelled structures.", show_default="the store"),
]
Targets = Annotated[
    list[str] | None, typer.Option("--target", help="A column or stored property; may be given again.")
]
Scale = Annotated[str | None, typer.Option(help="The energies' scale, such as mp2020.")]
ModelLabelled = Annotated[
    bool, typer.Option("--model-labelled", help="Use a potential's stored results too.")
]


@app.command("train")
def train_model(
    out: Annotated[Path, typer.Option(help="The checkpoint to write, FILE.safetensors.")],
    table: Table = None,
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    targets: Targets = None,
    preset: Annotated[
        str | None, typer.Option(help="compact (the default), paper, roost or elemnet.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", help="Fine-tune this checkpoint, or `shipped`, instead.")
    ] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", help="NAME=VALUE of the network or the schedule: epochs=60.")
    ] = None,
    validation: Annotated[float, typer.Option(help="The fraction that calibrates σ.")] = 0.1,
    test: Annotated[float, typer.Option(help="The fraction that is only scored.")] = 0.1,
    random_split: Annotated[
        bool, typer.Option("--random-split", help="Allow polymorphs in different sets.")
    ] = False,
    hold_out: Annotated[str | None, typer.Option(help="Test on this element's compounds.")] = None,
    prototype: Annotated[str | None, typer.Option(help="Record that the data covers this prototype.")] = None,
    scale: Scale = None,
    reference: ReferenceFile = None,
    model_labelled: ModelLabelled = False,
    workers: Annotated[int, typer.Option(min=1, help="Above one, they run through Ray Train.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Fit or fine-tune a model. After an interruption, the same command resumes."""
    if preset and start:
        raise InputError("--preset and --from exclude each other")
    if out.suffix != ".safetensors" or out.is_dir():
        raise InputError(f"{out}: --out must be a file whose name ends in .safetensors")
    if out.exists():
        raise InputError(f"{out}: exists already; choose another name or delete it")
    settings = dict(map(_parse_setting, changes or []))

    import training.train
    from training.model import Model

    initial_model = Model.load(None if start == "shipped" else start) if start else preset or "compact"
    training.train.resolve_settings(initial_model, settings)  # rejects bad settings before the data is read
    default_targets = ["e_form"] if table else ["e_form", "e_above_hull"]
    data = _load_dataset(table, directory, targets or default_targets, scale, reference, model_labelled)
    checkpoint_directory = out.with_suffix(".resume")
    with ExitStack() as stack:
        if workers > 1:
            from screening.engine.cluster import ray_cluster

            stack.enter_context(ray_cluster(dashboard=False))
        model, scores = training.train.train(
            data,
            initial_model,
            settings,
            validation=validation,
            test=test,
            by_composition=not random_split,
            hold_out=hold_out,
            prototype=prototype,
            directory=checkpoint_directory,
            workers=workers,
        )
    model.save(out)
    shutil.rmtree(checkpoint_directory)
    _print_scores(scores, as_json)


@app.command("evaluate")
def evaluate_model(
    table: Table = None,
    directory: CampaignDirectory = DEFAULT_DIRECTORY,
    model: ModelFile = None,
    targets: Targets = None,
    scale: Scale = None,
    reference: ReferenceFile = None,
    model_labelled: ModelLabelled = False,
    as_json: AsJson = False,
) -> None:
    """Score a model on labelled structures. --json adds the error by element."""
    import training.train
    from training.model import Model

    loaded = Model.load(model)
    default_targets = loaded.targets[:1] if table else loaded.targets
    scale = scale or (None if table else loaded.scale)
    data = _load_dataset(table, directory, targets or list(default_targets), scale, reference, model_labelled)
    _print_scores(training.train.evaluate(loaded, data), as_json)


def _parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text}: write NAME=VALUE")
    return name.replace("-", "_"), value.split(",") if name == "readout" else value


def _load_dataset(
    table: Path | None,
    directory: Path,
    targets: list[str],
    scale: str | None,
    reference: Path | None,
    model_labelled: bool,
) -> StructureDataset[Crystal]:
    from training.sources import from_store, from_table

    if table:
        return from_table(table, targets, scale)
    return from_store(directory, targets, scale, reference=reference, model_labelled=model_labelled)


def _print_scores(rows: list[dict[str, Any]], as_json: bool) -> None:
    if not as_json:
        rows = [row | {"unseen_elements": " ".join(row["unseen_elements"])} for row in rows]
    columns = [name for row in rows[:1] for name in row if name != "mae_by_element"]
    print_rows(rows, as_json=as_json, columns=columns)
