"""`hullscan relax` and `hullscan screen --relax`."""

import json
import re
from pathlib import Path

import ase.io
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure

from dft.core.crystal import Crystal
from dft.core.errors import InputError
from dft.io.structures import read_crystals
from screening.spaces.catalogue import find_prototype
from screening.stability.compounds import read_compounds

RELAX = "relax --potential 7net-l3i5"
SMALL_SCREEN = "screen --site A=K --site B=Mg --site C=F,H --site D=F,H --cutoff inf"


def get_column(rows, name):
    return [row[name] for row in rows]


def test_each_input_gets_a_row_with_an_energy_or_a_reason(run_command, perovskite):
    perovskite(a=4.2).to_ase().write("start.cif")
    line = f"{RELAX} KMgF2H FrMgF2H start.cif NaMgF3 F2HKMg KFeF3 FrF2MgH --no-competitors --json"
    formula, francium, structure, sodium, reordered, iron, unassigned = rows = run_command(line)
    assert get_column(rows, "source")[1:3] == ["FrMgF2H", "start.cif"]
    assert {(row["potential"], row["model_labelled"]) for row in rows} == {("7net-l3i5", True)}
    # The lever rule on KF, MgF2 and MgH2 or KH.
    hull = min(2 * -2.95 + 1.5 * -3.89 + 1.5 * -0.3, 3 * -3.89 + 2 * -0.3) / 5
    assert formula["e_above_hull"] == pytest.approx(formula["e_form"] - hull)
    assert formula["decomposition_ids"] == {"MgF2": "id-2", "KH": "id-3"}
    assert [structure["e_form"], reordered["e_form"]] == pytest.approx([formula["e_form"]] * 2, abs=2e-3)
    assert (reordered["formula"], formula["space_group"]) == ("KMgF2H", 123)
    failures = [francium, sodium, iron, unassigned]
    for row, reason in zip(failures, ["cover Fr", "no reference for Na", "Hubbard", "cover Fr"], strict=True):
        assert (row["e_form"], row["e_above_hull"]) == (None, None)
        assert reason in row["note"]


def test_end_members_raise_the_distance_but_a_compound_is_not_its_own_competitor(run_command, perovskite):
    perovskite(a=4.2).to_ase().write("start.cif")
    perovskite("K Mg F F").to_ase().write("other.cif")
    mixed, fluoride, hydride, structure, other = run_command(
        f"{RELAX} KMgF2H KMgF3 KMgH3 start.cif other.cif --json"
    )
    expected = mixed["e_form"] - 2 / 3 * fluoride["e_form"] - hydride["e_form"] / 3
    assert [mixed["e_above_hull"], structure["e_above_hull"]] == pytest.approx([expected] * 2, abs=2e-3)
    assert mixed["decomposition"] == pytest.approx({"KMgF3": 2 / 3, "KMgH3": 1 / 3})
    assert mixed["e_above_reference"] < mixed["e_above_hull"] - 0.01
    assert fluoride["e_above_hull"] == pytest.approx(fluoride["e_above_reference"])
    assert fluoride["e_above_hull"] < -0.01
    assert (mixed["checks"], other["checks"]) == ("end_members", None)


def test_screen_with_relax_equals_relax_of_its_output(run_command):
    predicted = run_command(f"{SMALL_SCREEN} --out screen.parquet --json")
    options = "--potential 7net-l3i5 --no-competitors --json"
    separate = run_command(f"relax screen.parquet {options}")
    combined = run_command(f"{SMALL_SCREEN} --relax --out both.parquet {options}")
    assert get_column(separate, "formula") == get_column(predicted, "formula")
    assert get_column(combined, "e_above_hull") == sorted(get_column(separate, "e_above_hull"))
    for rows in (predicted, separate, combined):
        assert {row["formula"]: row["known_id"] for row in rows} == {"KMgF2H": None, "KMgH2F": "id-5"}
    assert sorted(get_column(combined, "predicted")) == get_column(predicted, "e_above_hull")
    lengths = Crystal.from_row(combined[0]).to_pymatgen().lattice.abc
    assert combined[0]["c_over_a"] == pytest.approx(lengths[2] / lengths[0])
    assert sorted(path.name for path in Path().iterdir()) == ["both.parquet", "phases.csv", "screen.parquet"]
    assert run_command(f"{SMALL_SCREEN} --cutoff -9 --relax --out both.parquet {options}") == []


def test_a_ranking_keeps_its_prototype_and_sites_in_both_versions(run_command, perovskite):
    Path("cells").mkdir()
    perovskite("Sr Ti O O").to_ase().write("cells/mine.vasp")
    run_command(
        "screen --prototype cells/mine.vasp --site A=K,Mg --site B=K,Mg --site C=F --repeats --cutoff inf "
        "--variants 0.8,1.3 --out new.parquet"
    )
    table = pq.read_table("new.parquet")
    metadata = json.loads(table.schema.metadata[b"hullscan"])
    del metadata["prototype_cell"]  # which 0.2.0 did not write
    pq.write_table(table.replace_schema_metadata({"hullscan": json.dumps(metadata)}), "old.parquet")
    expected = [[[{"K": 19, "Mg": 12}[row[site]] for site in "AB"] + [9]] for row in table.to_pylist()]
    default = find_prototype("ABC2D")
    with pytest.raises(InputError, match=r"mine\.vasp; give its path with --prototype"):
        read_compounds(["old.parquet"], default)
    for name, prototype in [("new.parquet", default), ("old.parquet", find_prototype("cells/mine.vasp"))]:
        compounds = read_compounds([name], prototype)
        assert [compound.content for compound in compounds] == expected
        assert compounds[0].prototype.amounts.tolist() == [1, 1, 3]
        assert set(compounds[0].prototype.variants) <= {0.8, 1.3}


def test_every_output_format_is_read_back_and_replaced(run_command):
    line = f"{RELAX} KMgF2H FrMgF2H KMgH3 --no-competitors --json"
    for name in ("out.parquet", "out.extxyz", "out.cif") * 2:
        first, _, last = run_command(f"{line} --out {name}")
    rows = run_command(f"{RELAX} out.parquet out.extxyz out.cif --no-competitors --json")
    assert rows.pop(1)["note"] == "the input row has no structure"
    assert get_column(rows, "e_form") == pytest.approx([first["e_form"], last["e_form"]] * 3, abs=1e-3)
    info = ase.io.read("out.extxyz", 0).info
    assert (info["result"]["formula"], info["model_labelled"]) == ("KMgF2H", True)
    measured = run_command("hull out.extxyz --json")
    assert get_column(measured, "e_above_hull") == pytest.approx(get_column([first, last], "e_above_hull"))
    run_command(f"{RELAX} KMgF2H --no-competitors --out out.cif")
    assert StructureMatcher().fit(
        Structure.from_file("out.cif"), read_crystals("out.extxyz")[0].to_pymatgen()
    )
    assert "potential=7net-l3i5" in Path("out.cif").read_text()
    ase.io.write("out.extxyz", Crystal.from_row(first).to_ase(), append=True)
    with pytest.raises(InputError, match="is not an output of"):
        run_command(f"{line} --out out.extxyz")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("NaCl", "does not fit ABC2D"),
        ("missing.parquet", "missing.parquet: no such file"),
        ("KMgF3 --potential mace", "the model 'mace' is none of"),
        ("KMgF3 --potential ase.calculators.emt:EMT --energy-scale emt", "on the scale emt"),
        ("KMgF3 --out out.txt", "must end in .parquet"),
        ("KMgF3 --out mine.cif", "is not an output of `hullscan relax`"),
        ("mine.cif --out ./mine.cif --force", "also an input"),
        ("cells.parquet", "cells.parquet: row 1: lattice must have 9 numbers"),
        ("heusler.csv", "heusler.csv: row 2: its sites give LiMgPd2Sn on ABC2D, not LiMgPdSn"),
        ("phases.csv", "phases.csv: row 8: 'KF' does not fit"),
    ],
)
def test_invalid_input_is_named_and_nothing_is_written(arguments, message, run_command, perovskite):
    perovskite().to_ase().write("mine.cif")
    pq.write_table(pa.Table.from_pylist([perovskite().to_row() | {"lattice": [4.0]}]), "cells.parquet")
    Path("heusler.csv").write_text("formula,A,B,C,D\nLiMgPdSn,Li,Mg,Pd,Sn\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=re.escape(message)):
        run_command(f"{RELAX} {arguments}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_ase_calculator_on_its_own_scale_uses_the_elements_of_the_reference(run_command):
    from ase.build import bulk
    from ase.calculators.emt import EMT

    Path("emt.csv").write_text("formula,e_form,energy,scale\nCu,0,-0.25,emt\n")
    atoms = bulk("Cu")
    atoms.write("cu.vasp")
    line = "relax cu.vasp --potential ase.calculators.emt:EMT --energy-scale emt --reference emt.csv --json"
    (row,) = run_command(line)
    assert row["e_form"] == pytest.approx(EMT().get_potential_energy(Crystal.from_row(row).to_ase()) + 0.25)


def test_the_default_potential_finds_the_end_members_of_a_false_stable_compound(run_command, shared_data):
    (row,) = run_command(f"relax TlNSc2Zr --reference {shared_data}/reference/mp_hull.parquet --json")
    assert row["e_above_reference"] < -0.05
    assert row["e_above_hull"] > 0
    assert row["decomposition"].keys() == {"TlNSc3", "TlNZr3"}
