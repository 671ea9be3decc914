from itertools import permutations

import pytest
from pymatgen.core import Composition, Lattice, Structure
from typer.testing import CliRunner

from dft.core.errors import InputError
from screening.cli.main import app
from screening.engine.predict import predict


@pytest.mark.parametrize("given", ["LiMgHF2", "F₂HLiMg", "(LiMgH)2F4", Composition("LiMgF2H")])
def test_a_formula_outside_site_order_gets_its_lowest_assignment(given, tiny_model, synthetic_hull):
    formulas = [f"{a}{b}F2{d}" for a, b, d in permutations(["Li", "Mg", "H"])]
    *ordered, actual = predict([*formulas, given], tiny_model, synthetic_hull)
    assert [row["formula"] for row in ordered] == formulas
    expected = min(ordered, key=lambda row: row["e_above_hull"])
    assert actual | {"source": None} == pytest.approx(expected | {"source": None}, abs=1e-5)


def test_the_command_names_the_assignment():
    result = CliRunner().invoke(app, ["predict", "KMgHF2", "KMgF2H"], catch_exceptions=False)
    assert result.stderr.count("is not in site order") == 1
    assert "KMgHF2 is not in site order; its lowest assignment is A=K, B=Mg, C=F, D=H" in result.stderr


def test_structures_of_pymatgen_and_ase_are_accepted(tiny_model, synthetic_hull, perovskite):
    crystal = perovskite("Li Mg F H")
    inputs = [crystal, crystal.to_pymatgen(), crystal.to_ase()]
    rows = predict(inputs, tiny_model, synthetic_hull)
    rows += [row for single in inputs for row in predict(single, tiny_model, synthetic_hull)]
    assert [row["e_above_hull"] for row in rows] == pytest.approx([rows[0]["e_above_hull"]] * 6, abs=1e-5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Structure(Lattice.cubic(3), [{"Li": 0.5}], [[0, 0, 0]]), "structure 2: .* is disordered"),
        (None, "structure 2: expected a structure"),
        (Composition("LiF"), "'LiF' does not fit ABC2D"),
    ],
)
def test_an_invalid_input_is_named(given, message, tiny_model):
    with pytest.raises(InputError, match=message):
        predict(["LiMgF2H", given], tiny_model)
