from itertools import product

import numpy as np
import pytest
import spglib
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import ValidationError
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Element, Lattice, Structure

from dft.core.elements import NUMBERS, SYMBOLS
from dft.core.errors import InputError
from screening.spaces import SpaceSettings, build_space

ELEMENTS = ["H", "Li", "O", "F", "N", "Ti"]
STATES = {"H": (-1, 1), "Li": (1,), "O": (-2,), "F": (-1,), "N": (-3, 3, 5), "Ti": (2, 3, 4)}


def create_space(**settings):
    return build_space(SpaceSettings(**settings))


def list_decorations(space):
    return [tuple(SYMBOLS[z] for z in row) for row in space.numbers(np.arange(space.size))]


@pytest.mark.parametrize(
    ("prototype", "size", "space_group", "atoms"),
    [
        ("ABC2D", 15_249_024, 123, 5),
        ("ABX3", 64 * 63 * 62, 221, 5),
        ("ABXYZ", 152_490_240, 47, 5),
        ("double-perovskite", 15_249_024 // 2, 225, 10),
        ("full-heusler", 64 * 63 * 62 // 2, 225, 4),
        ("quaternary-heusler", 635_376 * 3, 216, 4),
        ("delafossite", 64 * 63 * 62, 166, 4),
        ("chalcopyrite", 64 * 63 * 62 // 2, 122, 8),
        ("half-heusler", 64 * 63 * 62 // 2, 216, 3),
        ("ThCr2Si2", 64 * 63 * 62, 139, 5),
        ("spinel", 64 * 63 * 62, 227, 14),
        ("MAX", 64 * 63 * 62, 194, 8),
        ("elpasolite", 15_249_024 // 2, 225, 10),
        ("antiperovskite", 64 * 63 * 62, 221, 5),
        ("Ruddlesden–Popper", 64 * 63 * 62, 139, 7),
        ("A2B_tP6_136_f_a", 64 * 63, 136, 6),
    ],
)
def test_built_in_prototypes(prototype, size, space_group, atoms):
    space = create_space(prototype=prototype)
    crystal = space.crystal(size - 1)
    assert (space.size, len(crystal), crystal.formula) == (size, atoms, space.formula(size - 1))
    cell = (crystal.lattice, crystal.frac_coords, crystal.numbers)
    assert spglib.get_symmetry_dataset(cell).number == space_group
    indices = np.random.default_rng(0).integers(size, size=500)
    assert np.array_equal(space.index(space.numbers(indices)), indices)


def test_an_aflow_label_names_its_sites_unless_it_is_ambiguous():
    rutile = create_space(prototype="A2B_tP6_136_f_a").prototype
    assert (rutile.legend, rutile.amounts.tolist()) == ("A (O), B (Ti)", [2, 1])
    with pytest.raises(InputError, match="several structures"):
        create_space(prototype="AB_oP8_62_c_c")


element_lists = st.lists(st.sampled_from(ELEMENTS), min_size=1, unique=True)


@given(
    st.lists(element_lists, min_size=4, max_size=4),
    st.booleans(),
    st.lists(element_lists, max_size=2),
    st.lists(st.sampled_from(ELEMENTS), max_size=1),
    st.booleans(),
)
def test_constraints_give_what_brute_force_gives(lists, repeats, must_contain, exclude, neutral):
    def is_neutral(row):
        for states in product(*(STATES[symbol] for symbol in row)):
            cations, anions = (
                [Element(symbol).X for symbol, state in zip(row, states, strict=True) if state * sign > 0]
                for sign in (1, -1)
            )
            if np.dot(states, [1, 1, 2, 1]) == 0 and max(cations) < min(anions):
                return True
        return False

    expected = [
        row
        for row in product(*lists)
        if (repeats or len(set(row)) == 4)
        and all(set(group) & set(row) for group in must_contain)
        and not set(exclude) & set(row)
        and (not neutral or is_neutral(row))
    ]
    assume(expected)
    sites = dict(zip("ABCD", lists, strict=True))
    space = create_space(
        sites=sites, repeats=repeats, must_contain=must_contain, exclude=exclude, charge_neutral=neutral
    )
    listed = list_decorations(space)
    assert sorted(listed) == sorted(expected)

    all_rows = list(product(ELEMENTS, repeat=4))
    indices = {row: index for index, row in enumerate(listed)}
    actual = space.index([[NUMBERS[symbol] for symbol in row] for row in all_rows])
    assert actual.tolist() == [indices.get(row, -1) for row in all_rows]

    start = space.size // 3
    spans = [
        s[:, block.patterns].reshape(-1, 4)[part] for block, s, part in space.iterate_spans(start, space.size)
    ]
    assert np.array_equal(np.concatenate(spans), space.numbers(np.arange(start, space.size)))


@pytest.mark.parametrize(
    ("prototype", "elements"), [("full-heusler", 3), ("quaternary-heusler", 2), ("chalcopyrite", 2)]
)
def test_equivalent_decorations_are_those_that_pymatgen_matches(prototype, elements):
    space = create_space(prototype=prototype, elements=ELEMENTS[:elements], repeats=True)
    rows = np.array(list(product(space.atomic_numbers, repeat=len(space.sites))))
    structures = [space.prototype.decorate(row, space.variants[0]).to_pymatgen() for row in rows]
    for structure, index in zip(structures, space.index(rows), strict=True):
        structure.properties["index"] = int(index)
    groups = StructureMatcher(ltol=0.01, stol=0.01, angle_tol=1).group_structures(structures)
    indices = sorted(tuple({structure.properties["index"] for structure in group}) for group in groups)
    assert indices == [(index,) for index in range(space.size)]


def test_sites_filled_together_describe_castellis_table(shared_data):
    import pyarrow.parquet as pq

    table = pq.read_table(shared_data / "perovskites" / "castelli_cubic_perovskites.parquet").to_pydict()
    anions = ["O O O", "N N N", "O O N", "N N O", "O O F", "O O S", "O F N"]
    space = create_space(
        prototype="ABXYZ", elements=sorted(set(table["A"])), sites={"X Y Z": anions}, repeats=True
    )
    rows = np.array([[NUMBERS[symbol] for symbol in table[site]] for site in ("A", "B", "X1", "X2", "X3")]).T
    assert sorted(space.index(rows)) == list(range(18_928))


def test_a_conventional_cell_in_a_file_becomes_a_primitive_prototype(tmp_path):
    positions = [[0, 0, 0], [0.5, 0.5, 0.5]]
    Structure.from_spacegroup(225, Lattice.cubic(5.6), ["Na", "Cl"], positions).to(tmp_path / "salt.cif")
    space = create_space(prototype=str(tmp_path / "salt.cif"), elements=ELEMENTS, variants=[1, 1.2])
    assert (space.size, space.prototype.legend, len(space.crystal(0))) == (15, "A (Na), B (Cl)", 2)
    cells = [(cell.lattice, cell.frac_coords, cell.numbers) for cell in space.cells]
    assert [spglib.get_symmetry_dataset(cell).number for cell in cells] == [225, 139]


def test_anions_take_their_usual_charge():
    sites = {"A": ["K", "Ca", "La"], "B": ["Ti", "Ta", "Sn"], "C D": ["O N", "N O", "Br I", "O Cl"]}
    space = create_space(sites=sites, charge_neutral=True)
    assert set(map(space.formula, range(space.size))) == {
        *("LaTiO2N", "LaSnO2N", "LaTaO2N", "CaTaO2N", "LaTaN2O", "KTiBr2I", "KSnBr2I"),
        *("KTiO2Cl", "KTaO2Cl", "KSnO2Cl", "CaTiO2Cl", "CaTaO2Cl", "LaTiO2Cl", "LaTaO2Cl", "LaSnO2Cl"),
    }


@pytest.mark.parametrize("symbols", ["K N O", "K I O", "Bi N Ca", "Cs Pb I", "Li Ba H"])
def test_oxoanions_and_inverse_perovskites_are_neutral(symbols):
    sites = {site: [symbol] for site, symbol in zip("ABX", symbols.split(), strict=True)}
    assert create_space(prototype="ABX3", sites=sites, charge_neutral=True).size == 1


def test_oxidation_states_replace_the_defaults_and_change_the_digest():
    sites = {"A": ["K", "Ca", "La"], "B": ["Ti"], "X": ["O"]}
    spaces = [
        create_space(
            prototype="ABX3", sites=sites, charge_neutral=True, oxidation_states={"Ti": states, "La": 3}
        )
        for states in (3, [5])
    ]
    assert [list_decorations(space) for space in spaces] == [[("La", "Ti", "O")], [("K", "Ti", "O")]]
    assert spaces[0].digest != spaces[1].digest


@pytest.mark.parametrize(
    ("site_count", "settings", "count"),
    [
        (8, {}, r"about 1\.8e\+14"),
        (8, {"repeats": True}, r"about 2\.8e\+14"),
        (6, {"charge_neutral": True, "must_contain": ["O"]}, r"about [45]\.\de\+09"),
        (5, {"elements": list(SYMBOLS[1:76])}, "2,071,126,800"),
    ],
)
def test_a_space_above_the_limit_is_refused_with_its_count(tmp_path, site_count, settings, count):
    positions = np.random.default_rng(0).random((site_count, 3))
    Structure(Lattice.orthorhombic(5, 6, 7), SYMBOLS[21 : 21 + site_count], positions).to(tmp_path / "POSCAR")
    with pytest.raises(InputError, match=f"has {count} compounds, and the limit is 2,000,000,000; narrow it"):
        create_space(prototype=str(tmp_path / "POSCAR"), **settings)


def test_the_limit_counts_equivalent_decorations_once():
    assert create_space(prototype="ABXYZ", elements=list(SYMBOLS[1:101])).size == 1_505_750_400


def test_the_digest_follows_the_meaning_of_the_indices():
    digest = create_space(elements=ELEMENTS).digest
    assert create_space(elements=[*ELEMENTS[::-1], "K", "H"], exclude=["K"]).digest == digest
    others = [{"variants": [1.0]}, {"repeats": True}, {"exclude": ["H"]}, {"charge_neutral": True}]
    assert digest not in {create_space(elements=ELEMENTS, **other).digest for other in others}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"elements": ["K", "Xx"]}, "unknown element 'Xx'"),
        ({"exclude": [False]}, "put it in quotes"),
        ({"prototype": "garnet"}, "neither a file nor one of ABC2D"),
        ({"sites": {"X": ["O"]}}, r"no site 'X'; its sites are A \(K\)"),
        ({"sites": {"C D": ["O"]}}, "one element a site"),
        ({"sites": {"C D": ["O N"], "D": ["F"]}}, "D is given twice"),
        ({"sites": {"C": ["O"]}, "exclude": ["O"]}, "no element is left for site C"),
        ({"elements": ["K", "Mg", "F"]}, "4 sites take different elements"),
        ({"elements": ELEMENTS, "must_contain": ["Pb"]}, "no ABC2D compound fits"),
        ({"elements": ["Li", "Na", "K", "Rb"], "charge_neutral": True}, "is charge neutral"),
        ({"oxidation_states": {"Fe": [3]}}, "no effect unless charge_neutral"),
        ({"charge_neutral": True, "oxidation_states": {"Fe": [9]}}, "less than or equal to 8"),
        ({"variants": [float("nan")]}, "variants"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pytest.raises((InputError, ValidationError), match=message):
        create_space(**settings)
