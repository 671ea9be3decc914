"""What a potential makes of one crystal."""

from dataclasses import dataclass

from dft.core.crystal import Crystal

NOT_CONVERGED = "the relaxation did not converge"


@dataclass(frozen=True)
class Relaxation:
    crystal: Crystal  # the last one, in the start's setting and atom order
    energy: float  # uncorrected, in eV/atom; not finite if there is none
    failure: str | None = None  # why the energy must not be used
