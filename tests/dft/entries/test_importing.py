import json
import warnings

import pytest
from pymatgen.core import Lattice, Structure
from pymatgen.entries.compatibility import MaterialsProject2020Compatibility
from pymatgen.entries.computed_entries import ComputedEntry

from dft.core.crystal import Crystal
from dft.core.entry import Entry
from dft.core.errors import InputError
from dft.entries.importing import import_entries
from dft.entries.stored import training_set, with_stored_entries
from dft.hull import load_reference
from dft.workflows import Job, Queue
from dft.workflows.exported import export_waiting
from tests.dft.entries.samples import build_antifluorite, build_entry, build_lithium_oxides, write_json
from tests.stored_entries import read_entries


@pytest.fixture
def get_reasons(tmp_path):
    """The reason for each of some entries; None where it was accepted."""

    def reasons(entries, store=None, **options):
        verdicts = []
        path = write_json(tmp_path / "entries.json", entries)
        summary = import_entries([path], store, report=verdicts.append, **options)
        assert summary.accepted.total() + summary.rejected.total() == len(verdicts) == len(entries)
        assert all(verdict["accepted"] == (verdict["reason"] is None) for verdict in verdicts)
        return [verdict["reason"] for verdict in verdicts]

    return reasons


@pytest.fixture
def reference(tmp_path):
    path = tmp_path / "reference.csv"
    path.write_text("formula,e_form,energy\nLi,0,-2\nO,0,-5\nNa,0,-1.3\nLiO,-1.5,-5")
    return load_reference(path)


def test_every_entry_gets_a_verdict(get_reasons):
    disordered = Structure(Lattice.cubic(3), [{"Li": 0.5, "Na": 0.5}], [[0, 0, 0]])
    cases = {
        None: build_entry("Fe2O3", -33.3, "GGA+U", hubbards={"Fe": 5.3, "O": 0}),
        "U values: U = 0 eV on Fe instead of 5.3 eV": build_entry("Fe2O3", -38),
        "U values: U = 5.3 eV on Fe instead of 0 eV": build_entry("FeS", -13, "GGA+U", hubbards={"Fe": 5.3}),
        "potentials: POTCAR Fe instead of Fe_pv": build_entry(
            "Fe", -8, potcar_symbols=["PAW_PBE Fe 06Sep2000"]
        ),
        "potentials: PAW O 31May2000 is not a PBE": build_entry("O2", -9, potcar_symbols=["PAW O 31May2000"]),
        "potentials: POTCAR Fe_pv is dated 02Aug2007": build_entry(
            "Fe", -8, potcar_symbols=["PAW_PBE Fe_pv 02Aug2007"]
        ),
        "functional: R2SCAN": build_entry("Na2", -7.1284, "R2SCAN"),
        "unknown settings: its parameters lack run_type": build_entry("Li2O", -14, None),
        "unknown settings: its parameters lack potcar_symbols": build_entry("Li2O", -14, potcar_symbols=[]),
        "outlier: its total energy is -100": build_entry("Li2O", -300),
        "outlier: its volume": build_entry(build_antifluorite().scale_lattice(1), -14),
        "no energy: it is not a finite number": build_entry("Li2O", float("nan")),
        "not usable: disordered": build_entry(disordered, -2),
        "not usable: its structure is Li2O": build_entry(build_antifluorite(), -14)
        | {"composition": {"Na": 2, "O": 1}},
        "not usable: unknown element 'Zz'": {"energy": -1, "composition": {"Zz": 1}},
        "not readable: could not convert": build_entry("Li2O", -14) | {"energy": "low"},
        "not readable: it lacks 'composition'": {"name": "something else"},
        "not readable: it is not a JSON object": None,
    }
    for expected, reason in zip(cases, get_reasons(list(cases.values())), strict=True):
        assert reason is None if expected is None else reason.startswith(expected)


def test_a_named_scale_replaces_only_omitted_settings(get_reasons):
    entries = [build_entry("Na2", -7.1284, "R2SCAN"), build_entry("Li2O", -14, None), build_entry("Li", -2)]
    assert [reason and reason[:10] for reason in get_reasons(entries, scale="MP2020")] == [
        "functional",
        None,
        None,
    ]
    assert get_reasons(entries, scale="mine") == [None, None, "functional: GGA, but mine is R2SCAN"]


def test_corrections_apply_once(get_reasons, store):
    raw = build_entry("Li2O", -10)
    with warnings.catch_warnings(action="ignore"):
        corrected = MaterialsProject2020Compatibility().process_entry(ComputedEntry.from_dict(raw)).as_dict()
    for entry in (raw, corrected, raw | {"correction": -0.70229}):
        store.db.entries.drop()
        get_reasons([entry], store)
        (stored,) = read_entries(store)
        assert (3 * stored.energy, 3 * (stored.energy + stored.correction)) == pytest.approx((-10, -10.687))


def test_the_kind_of_oxygen_stays_with_the_entry(get_reasons, store):
    oxide = Structure(Lattice.cubic(4), ["Cd", "O", "O"], [[0, 0, 0], [0.5, 0, 0], [0, 0.5, 0]])
    get_reasons(
        [
            build_entry(oxide, -9),
            build_entry("CdO2", -10, data={"oxide_type": "oxide"}),
            build_entry("CdO2", -11),
        ],
        store,
    )
    found = [
        (entry.properties["oxide_type"], round(3 * entry.correction, 3)) for entry in read_entries(store)
    ]
    assert found == [("oxide", -1.374), ("oxide", -1.374), ("peroxide", -0.930)]


def test_duplicates_share_composition_space_group_and_energy(get_reasons, store):
    entries = [
        build_entry(build_antifluorite(), -14),
        build_entry(build_antifluorite(0.002) * (2, 1, 1), -28.00002),
        build_entry(build_antifluorite(), -14.0002),
        build_entry(build_antifluorite(0.05), -14),
        build_entry(build_antifluorite(0.06), -14),
    ]
    first = get_reasons(entries, store)
    assert [reason and reason.rpartition(": ")[2] for reason in first] == [
        None,
        "entry 1",
        None,
        None,
        "entry 4",
    ]
    assert get_reasons(entries) == first
    before = list(store.db.entries.find())
    assert all(reason.startswith("duplicate: already stored") for reason in get_reasons(entries, store))
    assert list(store.db.entries.find()) == before
    assert len(before) == 3


def test_outliers_by_formation_energy_and_by_the_reference(get_reasons, reference):
    assert get_reasons([*build_lithium_oxides(), build_entry("LiO", -30)])[-1].startswith(
        "outlier: its formation energy"
    )
    entries = [
        build_entry("Na2", -7.1284),
        build_entry("Li2O", -18),
        build_entry("Li2O", -13),
        build_entry("Na2O", -12),
    ]
    assert get_reasons(entries, reference=reference) == [
        "outlier: 2.26 eV/atom below the reference hull",
        "outlier: 2.23 eV/atom below the reference hull",
        None,
        None,  # the reference knows no sodium oxide
    ]


def test_bad_input_writes_nothing(tmp_path):
    good, bad = write_json(tmp_path / "good.json", build_lithium_oxides()), tmp_path / "bad.csv"
    bad.write_text("formula,e_form\nLi2O,-2\nLiF,inf\n")
    with pytest.raises(InputError, match=r"bad.csv: row 3: e_form is 'inf'"):
        import_entries([good, bad], tmp_path / "campaign")
    assert not (tmp_path / "campaign").exists()


def test_only_entries_of_its_scale_join_a_hull(get_reasons, store, reference, tmp_path, capsys):
    get_reasons([build_entry("Li2O", -13.5), build_entry("LiF", -9)], store)
    table = tmp_path / "others.csv"
    table.write_text(
        "formula,e_form,scale,model_labelled\nLi2O,-3,oqmd,\nLi2O,-3,,\nLi2O,-3,mp2020,yes\nNaO,-1,mp2020,"
    )
    assert import_entries([table], store).accepted == {"oqmd": 1, "unstated:others.csv": 1, "mp2020": 2}
    hull = with_stored_entries(reference, store).hull
    assert hull.energy([[3, 8, 3], [11, 8, 0]], [1, 1, 1]) == pytest.approx([(-13.5 - 0.687 + 9) / 3, -1])
    assert "1 imported entries are left out" in capsys.readouterr().err


def test_the_training_set(get_reasons, store):
    def compound(first, second):
        return Structure(Lattice.cubic(3.5), [first, second], [[0, 0, 0], [0.5, 0.5, 0.5]])

    excluded = [build_entry("U", -11), build_entry("Xe", 0), build_entry(compound("U", "O"), -20)]
    get_reasons(
        [*build_lithium_oxides(), *excluded, build_entry(compound("Xe", "O"), -4), build_entry("LiO", -7)],
        store,
    )
    crystals, targets = training_set(store)
    order = targets["e_form"].argsort()
    assert [crystal.formula for crystal in crystals] == ["Li2O", "Li2O"]
    assert targets["e_form"][order] == pytest.approx([-6.687 / 3, -5.687 / 3])
    assert targets["e_above_hull"][order] == pytest.approx([-1 / 3, 1 / 3])


def test_a_potentials_results_are_trained_on_when_asked_and_stay_out_of_the_dft_hull(
    get_reasons, store, reference
):
    get_reasons(build_lithium_oxides()[:3], store)
    crystal = Crystal.from_pymatgen(build_antifluorite())
    guess = {"scale": "mp2020", "model_labelled": True}
    store.entries.add_entries(
        [Entry(id="c", composition=crystal.composition, crystal=crystal, properties={"band_gap": 5}, **guess)]
    )
    store.results.upsert_documents(
        [{"_id": "r", "calculation": "c", "e_form": -2.5, "e_above_hull": 0.4} | guess]
    )
    assert len(training_set(store)[0]) == 1
    _, labels = training_set(store, model_labelled=True, properties=["band_gap"])
    assert labels["e_above_hull"] == pytest.approx([-2.229, 0.4])  # as its campaign's hull put it
    assert labels["band_gap"] == pytest.approx([float("nan"), 5], nan_ok=True)
    _, labels = training_set(store, reference, model_labelled=True)
    assert labels["e_above_hull"] == pytest.approx([-1.229, -0.271])


def test_an_exported_job_gets_its_result(store, fake_vasp, perovskite, tmp_path):
    (job,) = Queue(store, tmp_path).submit([Job([perovskite()])], fake_vasp(external=True))
    (directory,) = export_waiting(store, tmp_path / "out")
    fake_vasp().calculate(perovskite(), directory)
    for dry_run in (True, False):
        assert import_entries([tmp_path / "out"], store, dry_run=dry_run).accepted == {"mp2020": 1}
    assert import_entries([tmp_path / "out"], store).rejected == {"duplicate": 1}
    assert [entry.id for entry in read_entries(store)] == [job]
    assert store.db.calculations.find_one()["state"] == "done"


def test_legacy_corrections_are_replaced_by_mp2020(shared_data, store):
    path = shared_data / "reference" / "entries" / "Li-Fe-P-O_entries.json"
    summary = import_entries([path], store)
    assert summary.accepted["mp2020"] + summary.rejected["duplicate"] == 859
    entries = [ComputedEntry.from_dict(document) for document in json.loads(path.read_text())[::5]]
    with warnings.catch_warnings(action="ignore"):
        expected = MaterialsProject2020Compatibility().process_entries(entries, on_error="raise")
    found = {entry.properties["source_id"]: entry.energy + entry.correction for entry in read_entries(store)}
    pairs = [(found[entry.entry_id], entry.energy_per_atom) for entry in expected if entry.entry_id in found]
    assert len(pairs) > 160
    assert max(abs(ours - theirs) for ours, theirs in pairs) < 1e-9


def test_directories_of_vasp_runs(shared_data, store):
    verdicts = []
    import_entries([shared_data / "vasp_runs"], store, report=verdicts.append)
    reasons = {row["source"].split("vasp_runs/")[1].split("/")[0]: row["reason"] for row in verdicts}
    assert len(reasons) == 12
    assert reasons["fe2o3_gga_u"] is None
    assert reasons["feo_gga_u"] == "potentials: POTCAR Fe instead of Fe_pv"
    assert reasons["lih_r2scan"].startswith("functional: R2SCAN")
    assert "not converged" in reasons["ag_unconverged_ionic"]
    assert "did not finish" in reasons["truncated_vasprun"]
    (hematite,) = read_entries(store, {"formula": "Fe2O3"})
    assert (10 * hematite.energy, 10 * hematite.correction) == pytest.approx((-66.6133524, -13.146))
    assert import_entries([shared_data / "vasp_runs" / "lih_r2scan"], None, scale="scan").accepted == {
        "scan": 1
    }
