import math

import pytest
from pymatgen.core import Composition, Element

from dft.core.elements import (
    ELECTRONEGATIVITY_ORDER,
    NUMBERS,
    parse_formula,
    reduce_composition,
    write_formula,
)
from dft.core.errors import InputError


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("Fe₂(SO₄)₃", "Fe2S3O12"),
        ("ZnSO4·7H2O", "ZnSO11H14"),
        ("ZnSO4.7H2O", "ZnSO11H14"),
        ("ZnSO₄ • 7 H₂O", "ZnSO11H14"),
        ("ZnSO4*H2O", "ZnSO5H2"),
        ("ZnSO4.H2O", "ZnSO5H2"),
        ("NaBr.2H2O", "NaBrH4O2"),
        ("Na2CO3.10H2O", "Na2CO13H20"),
        ("Ca(NO3)2.4H2O", "CaN2O10H8"),
        ("Ca(NO3)2.4(H2O)", "CaN2O10H8"),
        ("CaSO4.0.5H2O", "CaSO4.5H"),
        ("CaSO4·½H2O", "CaSO4.5H"),
        ("CdSO4·8/3H2O", "CdSO6.6666666667H5.3333333333"),
        ("3CaO·Al2O3", "Ca3Al2O6"),
        ("CaO.SiO2", "CaSiO3"),
        ("SrFeO2.5·2H2O", "SrFeO4.5H4"),
        ("YBa2Cu3O6.5", "YBa2Cu3O6.5"),
        ("LaFeO2.5F0.5", "LaFeO2.5F0.5"),
        ("Li0.5H2O", "Li0.5H2O"),
        ("Fe.5Co.5", "Fe0.5Co0.5"),
        ("Na3.3Zr2(SiO4)2.3(PO4)0.7", "Na3.3Zr2Si2.3P0.7O12"),
    ],
)
def test_formula_notations(formula, expected):
    assert parse_formula(formula) == pytest.approx(Composition(expected).get_el_amt_dict())


@pytest.mark.parametrize(
    "formula", ["Al2O3.2SiO2", "CaCl2.8NH3", "NaCoO2.1.3H2O", "Al2O3.2SiO2.2H2O", "Mg(OH)2.4MgCO3"]
)
def test_an_ambiguous_full_stop_is_refused(formula):
    with pytest.raises(InputError, match="is ambiguous"):
        parse_formula(formula)


@pytest.mark.parametrize("formula", ["CuSO4·", "·H2O", "CuSO4·5", "CuSO4·0H2O", "2H2O", "Fe²", "CaO·1/0H2O"])
def test_an_invalid_formula_is_refused(formula):
    with pytest.raises(InputError, match="not a chemical formula"):
        parse_formula(formula)


@pytest.mark.parametrize("composition", [{"Fe": 2.5, "H": 2, "O": 1}, {"Cl": 2.5, "N": 1, "H": 3}])
def test_a_written_formula_is_not_read_back_as_an_adduct(composition):
    assert parse_formula(write_formula(composition)) == composition


def test_compositions_reduce_to_integers():
    assert (
        reduce_composition({"Li": 2 / 3, "O": 1 / 3})
        == reduce_composition({"Li": 4, "O": 2})
        == {"Li": 2, "O": 1}
    )


def test_the_electronegativity_order_equals_pymatgen():
    values = {symbol: Element(symbol).data.get("X") or math.inf for symbol in NUMBERS}
    assert list(ELECTRONEGATIVITY_ORDER) == sorted(NUMBERS, key=lambda symbol: (values[symbol], symbol))
