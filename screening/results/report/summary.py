"""The sentences at the top of a report: what was found, and how far to trust it."""

from collections import Counter
from statistics import mean, median

from screening.results.report.charts import ON_HULL
from screening.results.report.content import NETWORK, ReportContent, Row, format_count

_INTERVAL_90 = 1.63  # in σ, for a Laplace distribution
_MIN_COVERAGE = 0.7
_CALCULATORS = {
    "vasp": "DFT (VASP)",
    "espresso": "DFT (Quantum ESPRESSO)",
    "replay": "a table of finished calculations (replay)",
    NETWORK: "the network alone, for unrelaxed cells",
}


def build_summary(content: ReportContent) -> dict[str, str]:
    """Return the text under each heading. A heading that does not apply is left out."""
    finds = content.finds
    summary = {
        "Finds": _describe_finds(content, finds),
        "Searched": " ".join(filter(None, [content.scope, _describe_failures(content)])),
        "Calculated by": _describe_calculators(content),
        "Phonons": _describe_phonons(finds),
        "Model error": _describe_error(content),
        "Another round": _describe_next_round(content),
    }
    return {heading: text for heading, text in summary.items() if text}


def classify_novelty(row: Row) -> str:
    """Return `new`, `polymorph` (a known composition in a new structure), `known` or `unchecked`."""
    if "known_id" not in row:
        return "unchecked"
    if row["known_id"] is None:
        return "new"
    return "polymorph" if row.get("known_structure") is False else "known"


def _describe_finds(content: ReportContent, finds: list[Row]) -> str:
    within = f"within {content.threshold:g} eV/atom of the hull"
    if not content.rows:
        return "There are no results."
    if not finds:
        formula, distance = content.rows[0]["formula"], content.rows[0]["e_above_hull"]
        return f"No result lies {within}. The nearest is {formula}, at {_format_energy(distance)}."
    on_hull = sum(find["e_above_hull"] <= ON_HULL for find in finds)
    verb = "predicted " if finds[0].get("calculator") == NETWORK else ""
    text = f"{format_count(len(finds), f'{verb}find')} {within}, {on_hull:,} of them on or below it."
    counts = Counter(map(classify_novelty, finds))
    known_count = counts["known"] + counts["polymorph"]
    if counts["unchecked"] == len(finds):
        return f"{text} Whether they are new is unchecked."
    text += f" {counts['new']:,} new to the reference, {known_count:,} with a known composition"
    if counts["polymorph"]:
        text += f" ({counts['polymorph']:,} of those in a new structure)"
    return text + (f", {counts['unchecked']:,} unchecked." if counts["unchecked"] else ".")


def _describe_failures(content: ReportContent) -> str:
    count = content.status["failed"] if content.status else sum(each["count"] for each in content.failures)
    return f"{format_count(count, 'calculation')} failed." if count else ""


def _describe_calculators(content: ReportContent) -> str:
    names = _CALCULATORS | {"potential": f"the machine-learned potential {content.potential}"}
    origins = {(row.get("calculator", ""), row.get("scale")) for row in content.rows}
    sources = sorted(
        str(names.get(name, name)) + (f", on the scale {scale}" if scale else "")
        for name, scale in origins
        if name
    )
    if not sources:
        return ""
    text = f"The energies are from {' and '.join(sources)}."
    if any(row.get("model_labelled") for row in content.rows):
        return f"{text} They are model-labelled: only DFT confirms a find."
    if any(row.get("potential_e_above_hull") is not None for row in content.rows):
        return f"{text} The potential {content.potential} relaxed the shortlist first."
    return text


def _describe_phonons(finds: list[Row]) -> str:
    counts = Counter(find.get("dynamically_stable") for find in finds)
    if counts[None] == len(finds):
        return "Dynamic stability is unchecked, so a find may distort to a lower energy." if finds else ""
    stable = f"Dynamically stable: {format_count(counts[True], 'find')}."
    unchecked = f" Unchecked: {counts[None]:,}." if counts[None] else ""
    return f"{stable} With an imaginary mode: {counts[False]:,}.{unchecked}"


def _describe_error(content: ReportContent) -> str:
    predicted = [row for row in content.compounds if row.get("predicted") is not None]
    if not predicted:
        sigmas = [row["sigma"] for row in content.compounds if row.get("sigma") is not None]
        if not sigmas:
            return "Not measured: no result has a prediction yet." if content.status and content.rows else ""
        return (
            f"Not measured here. The network's own median estimate, σ, is {_format_energy(median(sigmas))}."
        )
    rows, when = predicted, "against the potential, on"
    if content.status:
        number = max(row["round"] for row in predicted)
        rows, when = [row for row in predicted if row["round"] == number], f"in round {number}, on"
    error = mean(abs(row["predicted"] - row["e_above_hull"]) for row in rows)
    # A round's own figure refers to the hull of that time, as its predictions do.
    stored = {each["round"]: each["mae"] for each in content.rounds if each.get("mae") is not None}
    error = stored.get(rows[0].get("round"), error)
    text = f"The model's mean absolute error was {_format_energy(error)} {when} "
    text += f"{format_count(len(rows), 'result')} that it predicted before they were calculated."
    if 1 in stored and rows[0]["round"] > 1:
        text += f" In round 1 it was {_format_energy(stored[1])}."
    if not content.status:
        text += " Its training data may include some of them."
    return text + _describe_sigma(predicted)


def _describe_sigma(rows: list[Row]) -> str:
    """A warning if the errors are much larger than σ implies, and otherwise nothing."""
    ratios = [abs(row["predicted"] - row["e_above_hull"]) / row["sigma"] for row in rows if row.get("sigma")]
    coverage = mean(ratio <= _INTERVAL_90 for ratio in ratios) if ratios else 1
    if coverage >= _MIN_COVERAGE:
        return ""
    return f" σ is too small: its 90% interval covers {coverage:.0%} of all results."


def _describe_next_round(content: ReportContent) -> str:
    """Extrapolate the latest round's find count, limited by the finds that the model expects in all."""
    if not content.status or not content.compounds:
        return ""
    number = max(row["round"] for row in content.compounds)
    latest = [row for row in content.compounds if row["round"] == number]
    find_count = sum(row["e_above_hull"] <= content.threshold for row in latest)
    remaining, space_size = content.status["expected_finds_left"], content.status["space_size"]
    uncalculated = space_size - len(content.compounds) if space_size else None
    if uncalculated == 0:
        return "The whole space has been calculated."
    if not content.sites:
        return "There is no estimate for an alloy, since a new ground state can displace the present ones."
    expected = round(min(value for value in (find_count, remaining, uncalculated) if value is not None))
    outcome = (
        f"should bring about {format_count(expected, 'find')} or fewer"
        if expected
        else "will probably find nothing"
    )
    rest = "" if remaining is None else f", and the model expects {remaining:,.0f} in the rest of the space"
    budget = format_count(len(latest), "more calculation")
    return f"{budget} {outcome}. Round {number} gave {find_count:,}{rest}."


def _format_energy(value: float) -> str:
    return f"{value:.{3 if value >= 0.01 else 4}f} eV/atom"
