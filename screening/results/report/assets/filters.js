// The page's state, which is the URL's fragment, and the rows that it selects.
const readState = () => new URLSearchParams(location.hash.slice(1));
const readList = (state, key) => state.get(key)?.split(",").filter(Boolean) ?? [];
const readMaxDistance = (state) => state.get("max") ?? report.defaultMaxDistance;

// The fragment after `changes`. An empty value removes its key, but an empty `max` means no limit.
function buildFragment(changes) {
  const state = readState();
  for (const [key, value] of Object.entries(changes)) {
    if (value === null || String(value) === (key === "max" ? report.defaultMaxDistance : "")) state.delete(key);
    else state.set(key, value);
  }
  return `#${String(state).replaceAll("%2C", ",")}`;
}

function navigateTo(fragment, replacesHistory = false) {
  history[replacesHistory ? "replaceState" : "pushState"](null, "", fragment);
  dispatchEvent(new Event("popstate"));
}

const updateFilters = (changes, replacesHistory) => navigateTo(buildFragment({ ...changes, page: null }), replacesHistory);

const formulas = report.columns.formula;
const rowElements = formulas.map((formula) => formula.match(/[A-Z][a-z]?/g) ?? []);
const SYMBOLS = new Map([...document.querySelectorAll("#periodic button")].map(({ value }) => [value.toLowerCase(), value]));
const PHONON_LABELS = { true: "stable", false: "unstable", null: "unchecked" };

// An element's symbol matches that element only, so that F does not match Fe.
function createWordTest(word) {
  const lowercase = word.toLowerCase();
  const terms = word.match(/[A-Z][a-z]?[\d.]*/g) ?? [];
  const isFormula = terms.join("") === word && terms.every((term) => SYMBOLS.has(term.replace(/[\d.]+/, "").toLowerCase()));
  if (isFormula) {
    const patterns = terms.map((term) => new RegExp(term + (/\d/.test(term) ? "(?!\\d)" : "(?![a-z])")));
    return (row) => patterns.every((pattern) => pattern.test(formulas[row]));
  }
  if (SYMBOLS.has(lowercase)) return (row) => rowElements[row].includes(SYMBOLS.get(lowercase));
  const labels = ["known_id", "kind", "distortion", "lattice"].map((key) => report.columns[key]).filter(Boolean);
  return (row) =>
    formulas[row].toLowerCase().includes(lowercase) || labels.some((values) => values[row]?.toLowerCase() === lowercase);
}

// Each active filter: its `label`, the `changes` that remove it, and its `test` of a row.
function listFilters(state) {
  const filters = [];
  const addFilter = (key, label, test, cleared = "") => filters.push({ label, test, changes: { [key]: cleared } });
  const addLimit = (key, text, column, sign, label) => {
    const limit = Number.parseFloat(text);
    const test = (row) => getValue(column, row) !== null && sign * (getValue(column, row) - limit) >= 0;
    if (Number.isFinite(limit)) addFilter(key, label, test);
  };
  const maxDistance = readMaxDistance(state);
  addLimit("max", maxDistance, "e_above_hull", -1, `up to ${maxDistance} eV/atom`);
  addLimit("min_gap", state.get("min_gap"), "band_gap", 1, `gap from ${state.get("min_gap")} eV`);
  addLimit("max_gap", state.get("max_gap"), "band_gap", -1, `gap up to ${state.get("max_gap")} eV`);
  for (const [key, prefix, isRequired] of [["elements", "with", true], ["without", "without", false]]) {
    const symbols = readList(state, key);
    for (const symbol of symbols) {
      const others = symbols.filter((other) => other !== symbol);
      addFilter(key, `${prefix} ${symbol}`, (row) => rowElements[row].includes(symbol) === isRequired, others);
    }
  }
  for (const [site, values] of siteColumns) {
    const symbols = readList(state, `site.${site}`);
    if (symbols.length) addFilter(`site.${site}`, `${site} = ${symbols.join(" or ")}`, (row) => symbols.includes(values[row]));
  }
  const [novelty, phonons, calculator, search] = ["novelty", "phonons", "calculator", "search"].map((key) => state.get(key));
  const isNovelty = (value) => value === novelty || (value === "polymorph" && novelty === "known");
  if (novelty) addFilter("novelty", novelty, (row) => isNovelty(getValue("novelty", row)));
  if (phonons) addFilter("phonons", `phonons ${phonons}`, (row) => PHONON_LABELS[getValue("dynamically_stable", row)] === phonons);
  if (calculator) addFilter("calculator", `from ${calculator}`, (row) => getValue("calculator", row) === calculator);
  if (search) {
    const tests = (search.normalize("NFKC").match(/[^\s,]+/g) ?? []).map(createWordTest);
    addFilter("search", `“${search}”`, (row) => tests.every((test) => test(row)));
  }
  return filters;
}

// `sort` is a column's key, after a minus sign for descending order.
function readSort(state) {
  const text = state.get("sort") ?? "";
  const column = COLUMNS.find(({ key }) => key === text.replace(/^-/, "")) ?? COLUMNS[1];
  return { column, sign: text.startsWith("-") ? -1 : 1 };
}

function selectRows(state, filters) {
  const rows = [...formulas.keys()].filter((row) => filters.every(({ test }) => test(row)));
  const { column, sign } = readSort(state);
  const values = column.key === "decomposition" ? column.values.map((phases) => phases?.[0][0] ?? null) : column.values;
  const compareRows = (a, b) =>
    (values[a] === null) - (values[b] === null) || sign * ((values[a] > values[b]) - (values[a] < values[b]));
  return rows.sort(compareRows);
}
