"""The limits outside which a result is a failure, whichever program computed it."""

from dft.core.crystal import Crystal

E_FORM_RANGE = (-6.0, 10.0)  # eV/atom; the Materials Project spans −5.2 to 5.5
PLAUSIBLE_VOLUMES = (2.0, 500.0)  # Å³/atom; dense hydrides have about 4, and caesium 117
# Tighter, for models that cannot be trusted outside it. Diamond has 5.7.
USUAL_VOLUMES = (4.0, 200.0)


def check_cell_volume(crystal: Crystal) -> str | None:
    if PLAUSIBLE_VOLUMES[0] < crystal.volume_per_atom < PLAUSIBLE_VOLUMES[1]:
        return None
    return f"volume: the cell relaxed to an absurd {crystal.volume_per_atom:.1f} Å³/atom"
