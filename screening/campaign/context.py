"""Everything that a campaign's settings stand for, loaded and checked before anything starts."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from dft.calculators.calculator import Calculator
from dft.calculators.potential import Potential
from dft.core.errors import InputError
from dft.hull import Hull, load_reference
from dft.hull.reference import Reference
from dft.store.documents import CampaignDocument
from dft.workflows.job import compute_method_digest
from screening.campaign.resuming import CHECKS_OFF, resolve_calculators, resolve_checks
from screening.campaign.settings import Settings
from screening.cluster.resources import count_allocated_cpus
from screening.engine.screen import check_request
from screening.spaces import PrototypeSpace, build_space
from screening.spaces.legacy import find_legacy_space
from screening.stability.tilts import is_perovskite
from training.model import Model


@dataclass(frozen=True)
class CampaignContext:
    settings: Settings
    space: PrototypeSpace
    calculator: Calculator
    potential: Potential  # for pre-relaxation and the checks; the calculator, if that is a potential
    model: Model  # the one to start from
    reference: Reference | None  # None: a replayed table gives the hull distances itself
    potential_hull: Hull | None  # the reference's, if it is on the potential's scale
    elemental: dict[str, float]  # that reference's total energies of the elements, if it has them
    relaxes_pool: bool  # whether the potential relaxes the compounds under the cutoff before the selection

    @classmethod
    def of(cls, settings: Settings, stored: CampaignDocument | None = None) -> CampaignContext:
        """Load and check what `settings` name. The cheap checks come first.

        Args:
            settings: The campaign's settings.
            stored: The campaign's document, if it has begun. The context keeps its potential, and its
                numbering if 0.2.0 made its space from these settings.

        Raises:
            InputError: The settings would fail later.
        """
        stored_digest = stored.get("identity", {}).get("space") if stored else None
        legacy_space = find_legacy_space(settings.space, stored_digest) if stored_digest else None
        space = legacy_space or build_space(settings.space)
        model = Model.load(settings.model)
        model.check_elements(space.atomic_numbers)
        calculator, potential = resolve_calculators(settings.get_calculator(), settings.potential, stored)
        calculator.check(space.elements)
        if settings.distortions and (not is_perovskite(space.cells[0]) or calculator.is_lookup):
            raise InputError("distortions: needs a five-atom perovskite, and a calculator other than replay")
        reference = _load_campaign_reference(settings, calculator, space)
        check_request(space, model, reference.hull if reference else None, settings.first_cutoff)
        ranks_by_relaxation = calculator.needs_pre_relaxation and settings.strategy in (
            "probability",
            "greedy",
        )
        phases = reference
        if phases is None and ranks_by_relaxation and settings.reference:
            phases = load_reference(settings.reference)
        phases = phases if phases and phases.hull.scale == potential.scale else None
        impossible = [] if is_perovskite(space.cells[0]) else ["distortion_limit"]
        if calculator.is_lookup or phases is None or not potential.relaxation:
            impossible = list(CHECKS_OFF)
        settings = resolve_checks(settings, stored, impossible)
        relaxes_pool = ranks_by_relaxation and phases is not None
        if settings.distortions:
            potential.check(space.elements)
        elif (
            relaxes_pool
            or (calculator.is_dft and calculator.needs_pre_relaxation)
            or any(getattr(settings, key) for key in CHECKS_OFF)
        ):
            potential.check(())  # only its weights: DFT also takes the elements that it lacks
        hull, elemental = (phases.hull, phases.elemental) if phases else (None, {})
        return cls(settings, space, calculator, potential, model, reference, hull, elemental, relaxes_pool)

    @property
    def skips_known(self) -> bool:
        return self.calculator.is_dft if self.settings.skip_known is None else self.settings.skip_known

    @property
    def keeps_actors(self) -> bool:
        """Whether Ray's actors stay between tasks. On a shared cluster, others may need the CPUs."""
        return not (self.settings.ray or os.environ.get("RAY_ADDRESS"))

    @property
    def shares_scale(self) -> bool:
        """Whether the calculator's energies are on the reference's scale."""
        return self.reference is not None and self.reference.hull.scale == self.calculator.scale

    @property
    def worker_count(self) -> int:
        """The number of workers that the campaign starts on this machine."""
        if not self.calculator.runs_here:
            return 0
        default = 1 if self.calculator.is_dft else min(count_allocated_cpus(), max(self.settings.budget))
        return default if self.settings.workers is None else self.settings.workers

    def compute_identity(self) -> dict[str, Any]:
        """What may not change when a campaign is resumed, since its stored results depend on it."""
        return {
            "space": self.space.digest,
            "calculator": compute_method_digest(self.calculator),
            "reference's scale": self.reference and self.reference.hull.scale,
            "model": self.settings.model and self.model.digest,
        }


def _load_campaign_reference(
    settings: Settings, calculator: Calculator, space: PrototypeSpace
) -> Reference | None:
    if calculator.gives_hull_distances:
        if settings.replay and settings.replay.column == "e_form":
            raise InputError(
                "replay.table_scale: name the scale of the formation energies in e_form, such as mp2020; "
                "without one the column must hold hull distances"
            )
        return None
    reference = load_reference(settings.reference)
    if reference.model_labelled and not calculator.model_labelled:
        raise InputError(
            f"{reference.path}: a model-labelled reference cannot judge {calculator.name} results"
        )
    if missing := [symbol for symbol in space.elements if symbol not in reference.hull.elements]:
        raise InputError(f"{reference.path}: the reference has no phase of pure {', '.join(missing)}")
    if reference.hull.scale != calculator.scale:
        if not calculator.is_dft:
            raise InputError(
                f"{reference.path}: its scale is {reference.hull.scale}, "
                f"but {calculator.name} gives energies on {calculator.scale}"
            )
        reference.read_crystals(space.elements)  # it must have the structures that will be recomputed
    return reference
