"""Label the 15,950 unrelaxed structures of the ten alloys with the potential, and cache the energies.

They are model-labelled: SevenNet-0's energies, not DFT. An interrupted run continues at the next alloy.
"""

import numpy as np
from harness import create_parser, print_figures, time_call

from dft.calculators.potential import Potential
from dft.core.files import get_cache_directory, write_atomically
from screening.spaces.alloys import TEN_ALLOYS, AlloySpace

POTENTIAL = Potential(model="7net-0", relaxation=False)


def label_alloy(alloy: str) -> tuple[AlloySpace, np.ndarray]:
    """The alloy's 1,595 structures and their energies in eV/atom."""
    space = AlloySpace(alloy)
    path = get_cache_directory() / "alloy-labels" / f"{POTENTIAL.model}-{alloy}.npy"
    if not path.exists():
        energies = POTENTIAL.compute_single_points([space.crystal(index) for index in range(space.size)])
        with write_atomically(path) as temporary, temporary.open("wb") as file:
            np.save(file, energies)
    return space, np.load(path)


if __name__ == "__main__":
    options = create_parser(__doc__).parse_args()
    count, seconds = time_call(lambda: sum(label_alloy(alloy)[0].size for alloy in TEN_ALLOYS))
    print_figures({"model-labelled structures": count, "seconds": seconds}, options.json)
