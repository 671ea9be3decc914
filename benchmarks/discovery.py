"""Finds against calculations spent, for each strategy, in real replay campaigns over two DFT tables.

The settings were chosen on Emery and Wolverton's table. The headline figures are for Castelli's.
The strategies `probability` and `greedy` relax their pool with Nequix-OAM. Its distances are measured against
the Materials Project's hull without the tables' compounds, apart from binary ones such as Al2O3.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from harness import create_parser, print_figures

from dft.core.crystal import Crystal
from dft.core.elements import count_atoms, parse_formula, write_formula
from dft.core.entry import MP2020
from dft.store import open_store
from dft.workflows import local_workers
from screening.campaign.run import run
from screening.campaign.settings import Settings
from training.data.dataset import GraphDataset
from training.graphs import build_graphs
from training.networks.architecture import PRESETS
from training.trainer.fitting import create_model, fit_model
from training.trainer.schedule import Schedule

TARGET_RECALL = 0.8  # of a table's finds
PAPER_SPLITS = (0.01, 0.025, 0.05, 0.1)  # of a table, calculated at random before the one fit


@dataclass
class Table:
    name: str
    file: Path
    column: str
    threshold: float
    prototype: str
    anions: dict[str, list[str]]
    anion_columns: str
    reference: Path

    def __post_init__(self) -> None:
        self.rows = pq.read_table(self.file).to_pylist()
        self.is_find = np.array([row[self.column] for row in self.rows], dtype=float) <= self.threshold
        self.finds = int(self.is_find.sum())

    def simulate_random_order(self, seed: int) -> list[int]:
        """The calculation at which random choice makes each find. It needs no model, so no campaign."""
        return (np.flatnonzero(np.random.default_rng(seed).permutation(self.is_find)) + 1).tolist()

    def build_settings(self, name: str, model: Path, **overrides) -> Settings:
        elements = sorted({row[site] for row in self.rows for site in "AB"})
        return Settings(
            name=f"{self.name} {name}",
            space={"prototype": self.prototype, "elements": elements, "sites": self.anions, "repeats": True},
            calculator="replay",
            reference=self.reference,
            replay={"table": self.file, "column": self.column, "sites": ["A", "B", self.anion_columns]},
            **{"model": model, "threshold": self.threshold, "stop_below": 0, "workers": 0, "actors": 0}
            | overrides,
        )


def load_tables(data: Path, work_directory: Path) -> dict[str, Table]:
    oxides = pq.read_table(data / "perovskites" / "emery_wolverton_abo3.parquet")
    pq.write_table(oxides.append_column("X", [["O"] * len(oxides)]), work_directory / "emery.parquet")
    castelli = data / "perovskites" / "castelli_cubic_perovskites.parquet"
    anions = {"X Y Z": ["O O O", "N N N", "O O N", "N N O", "O O F", "O O S", "O F N"]}
    emery, reference = work_directory / "emery.parquet", work_directory / "reference.parquet"
    tables = {
        "emery": Table("emery", emery, "stability", 0.025, "ABX3", {"X": ["O"]}, "X X X", reference),
        "castelli": Table("castelli", castelli, "heat_all", 0.2, "ABXYZ", anions, "X1 X2 X3", reference),
    }
    compositions = [parse_formula(row["formula"]) for table in tables.values() for row in table.rows]
    excluded_keys = {format_key(composition) for composition in compositions if len(composition) > 2}
    phases = pq.read_table(data / "reference" / "mp_hull.parquet")
    is_kept = [
        format_key(parse_formula(formula)) not in excluded_keys for formula in phases["formula"].to_pylist()
    ]
    pq.write_table(phases.filter(is_kept), reference)
    return tables


def format_key(composition) -> str:
    return write_formula(dict(sorted(composition.items())))


def train_initial_model(data: Path, excluded: list[str], path: Path) -> None:
    """Trained on small Materials Project cells, none of which has the composition of a table's compound."""
    excluded_keys = {format_key(parse_formula(formula)) for formula in excluded}
    targets = {"e_form": "e_form_mp2020_ev_atom", "e_above_hull": "e_above_hull_mp2020_ev_atom"}
    small = [("n_sites", "<=", 14), (targets["e_above_hull"], "<", 3), (targets["e_form"], "<", 5)]
    rows = pq.read_table(data / "reference" / "mp_structures_2023.parquet", filters=small).to_pylist()
    rows = [row for row in rows if format_key(count_atoms(row["numbers"])) not in excluded_keys]
    graphs = build_graphs([Crystal.from_row(row) for row in rows])
    dataset = GraphDataset.of(
        graphs, {name: [row[column] for row in rows] for name, column in targets.items()}
    )
    dataset = dataset.scale_weights(np.minimum(1, 60 / graphs.edge_counts))
    fit_model(create_model(PRESETS["compact"], dataset, MP2020), dataset, Schedule(epochs=6)).save(path)


def count_cumulative_finds(store, settings: Settings) -> np.ndarray:
    """After each calculation, in the order of the queue. Random samples are unranked."""
    campaign_filter = {"campaign": settings.name}
    found = set(
        store.db.results.distinct("index", campaign_filter | {"e_above_hull": {"$lte": settings.threshold}})
    )
    candidates = list(
        store.db.candidates.find(campaign_filter, ["round", "index", "predicted", "corrected", "chosen"])
    )
    np.random.default_rng(settings.seed).shuffle(candidates)
    candidates.sort(
        key=lambda c: (c["round"], np.inf if c["chosen"] == "random" else c.get("corrected", c["predicted"]))
    )
    return np.cumsum([candidate["index"] in found for candidate in candidates])


def run_replay_campaign(store, work_directory: Path, table: Table, settings: Settings) -> list[int]:
    """The calculation at which each find was made. Rounds are added until the goal is reached."""
    for rounds in range(settings.rounds, 100):
        run(settings.model_copy(update={"rounds": rounds}), work_directory, best=1)
        curve = count_cumulative_finds(store, settings)
        if curve[-1] >= TARGET_RECALL * table.finds:
            return (np.flatnonzero(np.diff(curve, prepend=0)) + 1).tolist()
        if store.db.campaigns.find_one({"_id": settings.name})["stop_reason"] != "the budget is spent":
            break
    raise RuntimeError(f"{settings.name} stopped with {curve[-1]} of {table.finds} finds")


def list_strategies(table: Table) -> dict[str, dict]:
    size = len(table.rows)
    loop = {"rounds": 4}
    paper = {"strategy": "paper", "cutoff": 100, "rounds": 2}
    return {
        "probability": loop | {"strategy": "probability"},
        "greedy": loop | {"strategy": "greedy"},
        **{f"paper {s:.1%}": paper | {"budget": [round(s * size), size // 16]} for s in PAPER_SPLITS},
    }


def compare_finds_left(store, settings: Settings, table: Table) -> dict[str, float]:
    """What the campaign expected to be left after its last round, and what was."""
    last = store.db.rounds.find_one({"campaign": settings.name}, sort=[("round", -1)])
    true = table.finds - int(count_cumulative_finds(store, settings)[-1])
    return {"expected": round(last["expected_finds_left"]), "true": true}


def summarise_runs(table: Table, runs: dict[str, list[list[int]]]) -> dict:
    """Precision, recall, F1 and DAF count the calculated compounds as those predicted stable."""
    needed = int(np.ceil(TARGET_RECALL * table.finds))
    recall, prevalence = (
        needed / table.finds,
        table.finds / sum(r[table.column] is not None for r in table.rows),
    )
    scores = {}
    for name, seeds in runs.items():
        calculation_counts = [find_steps[needed - 1] for find_steps in seeds]
        precision = needed / np.mean(calculation_counts)
        scores[name] = {
            "calculations": np.mean(calculation_counts),
            "by_seed": calculation_counts,
            "precision": precision,
            "recall": recall,
            "f1": 2 * precision * recall / (precision + recall),
            "daf": precision / prevalence,
        }
    best = min((name for name in scores if name.startswith("paper")), key=lambda n: scores[n]["calculations"])
    return {
        "calculations_default": scores[Settings().strategy]["calculations"],
        "calculations_paper": scores[best]["calculations"],
        "best_split": best,
        "finds": table.finds,
        "calculations_lower_bound": needed,
        "strategies": scores,
    }


def plot_curves(curves: dict[str, dict], figures: dict[str, dict], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, len(curves), figsize=(5 * len(curves), 3.6), squeeze=False, layout="tight")
    for axis, (name, runs) in zip(axes[0], curves.items(), strict=True):
        for colour, strategy in enumerate(["probability", "greedy", figures[name]["best_split"], "random"]):
            for seed, find_steps in enumerate(runs[strategy]):
                shares = np.arange(1, len(find_steps) + 1) / figures[name]["finds"]
                axis.step(
                    find_steps, shares, f"C{colour}", where="post", lw=1, label=None if seed else strategy
                )
        axis.axhline(TARGET_RECALL, color="grey", lw=0.5)
        axis.set(title=name.capitalize(), xscale="log", xlim=(30, None), xlabel="calculations")
        axis.set(ylabel="share of the finds")
        axis.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tables", nargs="+", default=["emery", "castelli"])
    parser.add_argument("--work", type=Path, help="keep the campaigns here, so that a stopped run continues")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    finds_left: dict[str, dict] = {}
    with (
        tempfile.TemporaryDirectory() as temporary,
        open_store(work_directory := options.work or Path(temporary)) as store,
    ):
        tables, model = load_tables(options.data, work_directory), work_directory / "naive.safetensors"
        if not model.exists():
            train_initial_model(
                options.data, [row["formula"] for t in tables.values() for row in t.rows], model
            )
        curves: dict[str, dict] = {name: {} for name in options.tables}
        with local_workers(store, work_directory, 1):
            for table in (tables[name] for name in options.tables):
                curves[table.name]["random"] = [
                    table.simulate_random_order(seed) for seed in range(options.seeds)
                ]
                for strategy, overrides in list_strategies(table).items():
                    for seed in range(options.seeds):
                        settings = table.build_settings(f"{strategy} {seed}", model, seed=seed, **overrides)
                        if not (file := work_directory / f"{settings.name}.json").exists():
                            file.write_text(
                                json.dumps(run_replay_campaign(store, work_directory, table, settings))
                            )
                        curves[table.name].setdefault(strategy, []).append(json.loads(file.read_text()))
                        if strategy == Settings().strategy:
                            finds_left[settings.name] = compare_finds_left(store, settings, table)
    figures = {name: summarise_runs(tables[name], runs) for name, runs in curves.items()}
    if options.plot:
        plot_curves(curves, figures, options.plot)
    headline = {
        key: figures[options.tables[-1]][key] for key in ("calculations_default", "calculations_paper")
    }
    print_figures(headline | figures | {"finds_left": finds_left}, options.json)
