"""The digests, sizes and formulas here were printed by hullscan 0.2.0."""

import re
from pathlib import Path

import pytest

from dft.core.errors import InputError
from screening.campaign import context
from screening.spaces import SpaceSettings
from screening.spaces.legacy import find_legacy_space
from screening.spaces.neutrality import NoNeutralCompoundError

NEUTRAL = {"elements": ["H", "Li", "Na", "K", "Mg", "O", "F"], "charge_neutral": True}
NEUTRAL_DIGEST = "6c4398accaeee678"
OXYNITRIDES = {"sites": {"A": ["Ca"], "B": ["Ti", "Zr"], "C": ["N"], "D": ["O"]}, "charge_neutral": True}
LAYERED = {"prototype": "layered.cif", "elements": ["Li", "Na", "Al"], "sites": {"C": ["O", "N"]}}


@pytest.mark.parametrize(
    ("settings", "digest", "size", "last_formula"),
    [
        (NEUTRAL, NEUTRAL_DIGEST, 186, "KMgO2Na"),
        (OXYNITRIDES, "c173052ae8533634", 2, "CaZrN2O"),
        (LAYERED, "317660c6c0c52fef", 6, "AlNaO2"),
    ],
)
def test_spaces_of_0_2_0_are_rebuilt(settings, digest, size, last_formula, tmp_path, monkeypatch):
    examples = (Path(__file__).parents[2] / "released" / "examples.md").read_text()
    monkeypatch.chdir(tmp_path)
    Path("layered.cif").write_text(re.search(r"```cif\n(.*?)```", examples, re.DOTALL)[1])
    space = find_legacy_space(SpaceSettings(**settings), digest)
    assert (space.size, space.formula(size - 1)) == (size, last_formula)
    assert find_legacy_space(SpaceSettings(**settings, variants=[1.5]), digest) is None


def test_a_charge_neutral_campaign_of_0_2_0_resumes(run_trial, store, monkeypatch):
    legacy_space = find_legacy_space(SpaceSettings(**NEUTRAL), NEUTRAL_DIGEST)
    settings = {"space": NEUTRAL, "strategy": "random"}
    with monkeypatch.context() as patch:
        patch.setattr(context, "build_space", lambda _: legacy_space)
        first_round = run_trial(**settings)
    assert context.build_space(SpaceSettings(**NEUTRAL)).digest != NEUTRAL_DIGEST

    results = run_trial(**settings, rounds=2)
    assert (len(first_round), len(results)) == (6, 12)
    assert {row["calculation"] for row in first_round} < {row["calculation"] for row in results}
    assert all(row["formula"] == legacy_space.formula(row["index"]) for row in results)
    stored = store.campaigns.get_document("trial")
    assert stored["identity"]["space"] == NEUTRAL_DIGEST
    assert any("rule of hullscan 0.2.0" in note for note in stored["notes"])

    def refuse_as_empty(_):
        raise NoNeutralCompoundError("no compound is charge neutral")

    with monkeypatch.context() as patch:
        patch.setattr(context, "build_space", refuse_as_empty)
        assert len(run_trial(**settings, rounds=2)) == 12
    with pytest.raises(InputError, match="began with another space"):
        run_trial(space=NEUTRAL | {"oxidation_states": {"H": -1}})
