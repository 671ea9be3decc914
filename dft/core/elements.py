"""Element symbols and chemical formulas, without the cost of importing pymatgen."""

import re
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from math import gcd, lcm

from dft.core.errors import InputError

# Indexed by atomic number; 0 pads arrays of compositions.
SYMBOLS = tuple(
    """X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr
    Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu
    Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr
    Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og""".split()  # noqa: SIM905
)
NUMBERS = {symbol: number for number, symbol in enumerate(SYMBOLS) if number}
NOBLE_GASES = frozenset({2, 10, 18, 36, 54, 86})

# H to Bi without the noble gases and Ce–Lu (Schmidt et al., Sci. Adv. 7, eabi7948, 2021).
PEROVSKITE_ELEMENTS = tuple(SYMBOLS[z] for z in range(1, 84) if z not in NOBLE_GASES and not 58 <= z <= 71)

# Ascending Pauling electronegativity, as pymatgen sorts elements. Those without a value come last.
ELECTRONEGATIVITY_ORDER = tuple(
    """Fr Cs K Rb Ba Ra Na Sr Li Ca Ac La Tb Yb Ce Pm Pr Nd Sm Eu Gd Dy Y Ho Er Tm Lu Pu Am Bk Cf Cm Es Fm Hf
    Lr Md No Th Mg Zr Np Sc U Pa Ta Ti Mn Be Nb Al Tl V Zn Cr Cd In Ga Fe Co Cu Re Si Tc Ni Ag Sn Hg Po Ge Bi
    B Sb Te Mo As P At H Ir Os Pd Rn Ru Pt Rh Pb W Au C Se S Xe I Br Kr N Cl O F
    Ar Bh Cn Db Ds Fl He Hs Lv Mc Mt Ne Nh Og Rf Rg Sg Ts""".split()  # noqa: SIM905
)
SUBSCRIPTS_TO_DIGITS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")

_TOKEN = re.compile(r"\s*(?:([(\[])|([A-Z][a-z]*|[)\]])(\d+\.?\d*|\.\d+)?)")
_SYMBOL = re.compile("[A-Z][a-z]?")
_ADDUCT_DOT = re.compile("[·•∙⋅・*]")
_COEFFICIENT = re.compile(r"\s*(\d+/[1-9]\d*|\d*\.?\d+)?(.*)", re.DOTALL)
# A full stop is an adduct's dot before a letter or a bracket, and before a count of water molecules.
# An integer part of 0 or 1 marks a decimal point, since a hydrate's formula never spells those amounts out.
_FULL_STOP_AS_DOT = re.compile(r"\.(?=\s*[A-Z(\[])|(?<![A-Za-z)\]][01])\.(?=(?:0\.)?\d+\s*(?:H2O|\(H2O\))$)")
_FULL_STOP_BEFORE_FORMULA = re.compile(
    r"([A-Z][a-z]?|\([^()]*\))([2-9]|[1-9]\d+)?\.\d+((?:[A-Z][a-z]?\d*)+)(?=$|·)"
)


def get_atomic_number(symbol: str) -> int:
    """Look up an element symbol, which is case-sensitive.

    Raises:
        InputError: `symbol` is not an element.
    """
    if symbol not in NUMBERS:
        raise InputError(f"unknown element {symbol!r}")
    return NUMBERS[symbol]


def parse_formula(formula: str) -> dict[str, float]:
    """Parse a chemical formula.

    Args:
        formula: May have brackets, fractional amounts, subscript digits and adducts, as in `Mg(OH)2`,
            `YBa2Cu3O6.5`, `Li₂O`, `CuSO4·5H2O` and `MgSO4.7H2O`.

    Returns:
        The amount of each element, in order of first appearance.

    Raises:
        InputError: The text is not a formula, names an unknown element, or has a full stop that could be
            a decimal point or an adduct's dot.
    """
    text = formula.strip().translate(SUBSCRIPTS_TO_DIGITS)
    if "." in text and not _ADDUCT_DOT.search(text):
        text = _replace_full_stops(text, formula)
    parts = _ADDUCT_DOT.split(text)
    if len(parts) == 1:
        return _parse_bracketed(text, formula)
    amounts: dict[str, float] = {}
    for part in parts:
        match = _COEFFICIENT.match(part.replace("½", "1/2"))
        assert match is not None
        for symbol, amount in _parse_bracketed(match[2].strip(), formula).items():
            amounts[symbol] = amounts.get(symbol, 0.0) + amount * float(Fraction(match[1] or 1))
    if not all(amounts.values()):
        raise InputError(f"{formula!r} is not a chemical formula: a coefficient is 0")
    return amounts


def _replace_full_stops(text: str, formula: str) -> str:
    """Write `·` for the full stops that are not decimal points."""
    water = re.search(r"\.(\d+)\.\d+\s*\(?H2O\)?$", text)
    # Only the first stop of CaSO4.0.5H2O is a dot. In CoO2.1.3H2O either could be.
    dotted = _FULL_STOP_AS_DOT.sub("·", text).replace("·0·", "·0.")
    # An element on both sides of a decimal point, as in Al2O3.2SiO2, suggests two formulas.
    is_ambiguous = (water and water[1] != "0") or any(
        rest == "NH3" or set(_SYMBOL.findall(before)) & set(_SYMBOL.findall(rest))
        for before, _, rest in _FULL_STOP_BEFORE_FORMULA.findall(dotted)
    )
    if is_ambiguous:
        raise InputError(
            f"{formula!r} is ambiguous: '.' may be a decimal point or an adduct's dot; write an adduct "
            "as in Al2O3·2SiO2 or Al2O3*2SiO2, and a fractional amount as in (O)3.2"
        )
    return dotted


def _parse_bracketed(text: str, formula: str) -> dict[str, float]:
    """Parse one part of `formula`, which has no adduct's dot."""
    groups: list[dict[str, float]] = [{}]
    position = 0
    while token := _TOKEN.match(text, position):
        opening, name, count = token.groups()
        if opening:
            groups.append({})
        elif name in ")]" and len(groups) == 1:
            break
        else:
            part = groups.pop() if name in ")]" else {SYMBOLS[get_atomic_number(name)]: 1.0}
            for symbol, amount in part.items():
                groups[-1][symbol] = groups[-1].get(symbol, 0.0) + amount * float(count or 1)
        position = token.end()
    amounts = {symbol: amount for symbol, amount in groups[0].items() if amount}
    if position < len(text) or len(groups) > 1 or not amounts:
        raise InputError(f"{formula!r} is not a chemical formula")
    return amounts


def write_formula(composition: Mapping[str, float]) -> str:
    """Write the formula of a composition, in the mapping's order. Integer amounts are reduced."""
    amounts = composition.values()
    divisor = gcd(*map(int, amounts)) if all(amount == int(amount) for amount in amounts) else 1
    formula = "".join(
        symbol if amount == divisor else f"{symbol}{amount / divisor:.10g}"
        for symbol, amount in composition.items()
    )
    # An explicit 1 keeps Fe2.5H2O from being read back as the hydrate Fe2·5H2O.
    if "." in formula and re.search(r"\.\d+(H2O|NH3)$", formula):
        return formula + "1" if formula.endswith("O") else formula.removesuffix("NH3") + "N1H3"
    return formula


def reduce_composition(composition: Mapping[str, float]) -> dict[str, int]:
    """Scale a composition to the smallest integer amounts: Li0.5Co0.5O gives Li 1, Co 1, O 2."""
    fractions = [
        Fraction(amount).limit_denominator(10**6) or Fraction(amount) for amount in composition.values()
    ]
    multiple = lcm(*(fraction.denominator for fraction in fractions))
    counts = [int(fraction * multiple) for fraction in fractions]
    divisor = gcd(*counts)
    return {symbol: count // divisor for symbol, count in zip(composition, counts, strict=True)}


def count_atoms(numbers: list[int]) -> dict[str, float]:
    """Count the atoms of each element in a list of atomic numbers, in order of first appearance."""
    return {SYMBOLS[number]: float(count) for number, count in Counter(numbers).items()}
