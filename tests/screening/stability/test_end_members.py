from itertools import product

import numpy as np
import pytest

from dft.calculators.potential import Potential
from dft.core.elements import SYMBOLS
from dft.hull import load_reference
from screening.campaign.file import EXAMPLE
from screening.spaces import SpaceSettings, build_space
from screening.spaces.catalogue import find_prototype
from screening.stability import end_members, phases
from screening.stability.end_members import find_end_members, list_end_members


@pytest.mark.parametrize("name", ["ABC2D", "ABX3", "ABXYZ", "quaternary-heusler"])
def test_the_list_has_each_decoration_with_a_repeat_once(name):
    space = build_space(SpaceSettings(prototype=name, elements=list(SYMBOLS[1:8]), repeats=True))
    count = len(space.sites)
    compounds = np.array([[1, 3, 4, 5, 6][:count], [7, 3, 4, 5, 6][:count], [7, 7, 1, 1, 1][:count]])
    expected = [
        row for system in compounds for row in product(set(system), repeat=count) if 1 < len(set(row)) < count
    ]
    actual = space.index(list_end_members(space.prototype, compounds))
    assert sorted(actual) == sorted(set(space.index(expected)))


def test_a_prototype_with_many_sites_gets_single_substitutions(monkeypatch):
    monkeypatch.setattr(end_members, "_MAX_ENUMERATED_SITES", 2)
    members = list_end_members(find_prototype("ABX3"), np.array([[1, 2, 3]]))
    assert members.tolist() == [[1, 1, 3], [1, 2, 1], [1, 2, 2], [1, 3, 3], [2, 2, 3], [3, 2, 3]]


def test_the_shortlist_keeps_what_lowers_the_hull_and_polyhalides_are_dropped(monkeypatch):
    known = load_reference(EXAMPLE.with_name("example-reference.parquet")).hull
    binaries = [phase for phase in range(len(known)) if known.fractions[[phase]].nnz < 3]
    hull = known.from_formulas([known.formulas[phase] for phase in binaries], known.e_form[binaries])
    arguments = find_prototype("ABC2D"), np.array([[19, 12, 9, 9]]), hull, Potential(model="7net-l3i5")
    complete = find_end_members(*arguments).to_pylist()
    assert [(row["formula"], row["numbers"]) for row in complete] == [("KMgF3", [19, 12, 9, 9, 9])]
    members = list_end_members(*arguments[:2])
    assert len(end_members.shortlist_end_members(arguments[0], members, hull)) < len(members) / 4
    monkeypatch.setattr(end_members, "_MAX_UNFILTERED_COUNT", 0)
    assert find_end_members(*arguments)["formula"].to_pylist() == ["KMgF3"]
    monkeypatch.setattr(phases, "_is_polyhalide", lambda formula: False)
    assert "KF4" in find_end_members(*arguments)["formula"].to_pylist()
