"""Find stable crystals: rank a space with a graph network, check the best with DFT, and repeat.

Energies are eV/atom. A hull distance is signed: a compound below the hull of the other phases is negative.
Bad input raises `InputError`. Heavy libraries load on the first call that needs them, not on import.
"""

from dft.core.errors import InputError
from hullscan.campaigns import CampaignResults, open_campaign, run_campaign
from hullscan.stability import compute_hull_distances, predict_stability, relax_structures, screen_space

__all__ = [
    "CampaignResults",
    "InputError",
    "compute_hull_distances",
    "open_campaign",
    "predict_stability",
    "relax_structures",
    "run_campaign",
    "screen_space",
]
