"""The fields of each collection's documents. Every document also has `schema`, the format version.

Energies are eV/atom and times are UTC. A query may leave fields out, so none is required by the types.
"""

from datetime import datetime
from typing import Any, Literal, TypedDict

CalculationState = Literal["waiting", "running", "done", "failed", "dropped"]
RoundStage = Literal["screen", "calculate", "learn", "done"]
CrystalRow = dict[str, list[Any]]  # flat `lattice`, `numbers` and `frac_coords`


class CampaignDocument(TypedDict, total=False):
    """One for each campaign."""

    _id: str  # its name
    state: Literal["running", "queued", "finished"]
    stop_reason: str | None
    settings: dict[str, Any]  # as last run, without the database's address
    identity: dict[str, Any]  # digests of what may not change when it is resumed
    prototype: str
    sites: list[str]
    space_size: int
    model: str  # digest of the checkpoint that it began with
    potential: dict[str, Any]  # the model that it keeps unless its settings name one; absent: 7net-l3i5
    hull: str | None  # the version that its results are measured against
    notes: list[str]
    started: datetime
    finished: datetime | None


class RoundDocument(TypedDict, total=False):
    """One for each round of a campaign."""

    _id: str  # CAMPAIGN:ROUND
    campaign: str
    round: int  # from 1
    stage: RoundStage
    model: str | None  # digest of the checkpoint that ranked the space
    hull: str | None  # version of the hull that it was ranked against
    cutoff: float
    screened: int
    passed: int  # compounds under the cutoff
    relaxed: int  # compounds that the potential relaxed before the selection for DFT, without earlier ones
    selected: int
    compounds_per_second: float | None
    recall: float  # of the filter, by its audit
    expected_finds_left: float
    mae: float | None  # of the round's predictions
    sampled_mae: float | None  # of those that were sampled uniformly under the cutoff
    tuned_model: str  # digest of the fine-tuned checkpoint
    adopted: bool  # whether later rounds use that checkpoint
    held_out: int  # results that decided it
    held_out_mae: float
    held_out_mae_before: float
    started: datetime
    evaluated: datetime  # when its results were stored and measured
    finished: datetime


class CandidateDocument(TypedDict, total=False):
    """One for each compound that a campaign chose to calculate."""

    _id: str  # CAMPAIGN:INDEX, and :DISTORTION for a distorted cell
    campaign: str
    round: int
    index: int  # in the campaign's space
    formula: str
    sites: dict[str, str]  # the element on each site
    elements: list[str]
    chosen: str  # why: ranked, sampled, random, distortion, and for alloys small cell, known or all
    model: str
    predicted: float | None  # hull distance
    predicted_e_form: float | None
    predicted_hull: str | None  # the hull version that `predicted` refers to
    sigma: float | None
    potential: str  # the model that relaxed it before it was selected for DFT
    potential_e_form: float | None  # null if the relaxation failed or has a known error
    potential_e_above_hull: float | None
    potential_space_group: int | None
    corrected: float | None  # hull distance by which it was selected: the potential's, corrected towards DFT
    corrected_sigma: float | None
    relaxed_start: CrystalRow | None  # the potential's relaxed cell; not copied to the result
    c_over_a: float | None  # of the starting cell; in a result, of the relaxed one
    variant: int
    lattice: str  # an alloy's parent lattice
    n_atoms: int  # in an alloy's cell
    calculation: str | None  # null until it is queued
    distortion: str  # the tilt or ordering
    distortion_gains: dict[str, float]  # of each pattern that was tried
    checks: str | None  # those it has had, comma-separated: end_members, competitors, distortions, phonons
    dynamically_stable: bool | None  # whether its relaxed cell has no imaginary phonon mode
    lowest_frequency: float | None  # THz; negative if imaginary
    energy_gain: float | None  # of the lowest distortion found below the undistorted cell, by the potential
    rejection: str | None  # why the campaign rejects its finished calculation


class ResultDocument(CandidateDocument, total=False):
    """One for each calculated candidate, with its fields. Rewritten when its hull distance changes."""

    e_form: float | None
    e_above_hull: float  # signed, against the hull without this result
    decomposition: dict[str, float]  # each competing phase's share of the atoms
    decomposition_ids: dict[str, str]  # by formula, the reference's id of each of those phases that has one
    known_id: str | None  # the reference's id for its composition; null if new; absent if not looked up
    known_structure: bool | None  # whether the reference has its structure; null if a structure is missing
    hull: str | None  # version when it was written. The values also hold for the campaign's `hull`
    band_gap: float | None  # eV
    magnetization: float | None  # μB/cell
    in_prototype: bool | None
    calculator: str
    scale: str
    model_labelled: bool
    folder: str | None  # the run's directory
    note: str | None


class CompetitorDocument(TypedDict, total=False):
    """One for each phase that the potential found below the reference's hull."""

    _id: str  # CAMPAIGN:FORMULA:ENERGY
    campaign: str
    inputs: str  # digest of the potential and the reference. If they change, the document is deleted
    kind: str  # the check that found it: end_members or competitors
    formula: str
    crystal: CrystalRow  # as the potential relaxed it
    potential_e_form: float
    calculation: str | None  # with DFT, once it lowers the hull at a find
    e_form: float | None  # from the campaign's calculator. The phase is in the hull unless this is null
    scale: str  # of `e_form`
    model_labelled: bool


class CheckDocument(TypedDict, total=False):
    """One for each check that a campaign has completed, so that it is not repeated."""

    _id: str  # CAMPAIGN:KIND:SUBJECT
    campaign: str
    inputs: str  # as in `competitors`
    kind: str
    subject: str  # a system's atomic numbers, a formula, or a compound's index


class CalculationDocument(TypedDict, total=False):
    """One for each set of starting structures and a method. Campaigns share them."""

    _id: str  # a hash of both; its entry has the same
    formula: str
    state: CalculationState
    reason: str | None  # why it failed, was dropped, or is waiting again
    calculator: str
    method: str  # digest of the settings that change a result
    settings: dict[str, Any]
    external: bool  # it waits to be exported and run by other means
    starts: list[CrystalRow]
    priority: float
    pre_relax: bool  # the worker relaxes the starts with SevenNet first, unless there is a `relaxed_start`
    relaxed_start: CrystalRow  # the potential's relaxed cell, from which DFT starts
    drop_above: float | None  # formation energy of the potential above which DFT is skipped
    pre_relaxed_e_form: float | None
    attempts: int
    faults: int  # attempts that count against it
    run: str  # token of the current attempt
    worker: dict[str, Any]
    geometry: CrystalRow | None  # the last one reported, from which a rerun continues
    folder: str | None  # the last attempt's directory
    batch: str  # the job that runs it together with others; absent if it is a job by itself
    fw_id: int  # of its job's Firework
    submitted: datetime
    started: datetime
    heartbeat: datetime
    suspected: datetime | None  # when its heartbeat was first missed
    finished: datetime | None


class EntryDocument(TypedDict, total=False):
    """One for each calculated or imported energy."""

    _id: str  # its calculation's, or import-HASH
    formula: str
    elements: list[str]
    composition: dict[str, float]  # atoms in the cell
    scale: str
    energy: float | None  # raw
    correction: float
    e_form: float | None  # only from sources that give no total energy
    crystal: CrystalRow | None
    source: str  # the calculator, or the file as typed and the position in it
    import_sources: list[str]  # the files and runs that hold an imported entry; absent in those of 0.2.0
    model_labelled: bool
    properties: dict[str, Any]


class HullDocument(TypedDict, total=False):
    """One for each hull version that results were measured against."""

    _id: str  # the version
    scale: str
    phases: int
    model_labelled: bool
    created: datetime


class ModelDocument(TypedDict, total=False):
    """One for each checkpoint in a campaign's directory."""

    _id: str  # its digest
    campaign: str
    round: int  # 0 for the starting one
    file: str  # relative to the directory
    scale: str
    parent: str
    adopted: bool
    held_out: int
    held_out_mae: float


class LeaseDocument(TypedDict, total=False):
    """One for each campaign that a driver is running."""

    _id: str  # the campaign's name
    token: str
    host: str
    machine: str
    pid: int
    started: float  # of the process, in seconds since the epoch
    beat: int
    seen: datetime
