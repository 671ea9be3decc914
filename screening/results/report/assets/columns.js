// The table's columns, and how their values are shown.
const ENERGY_DECIMALS = report.threshold < 0.02 ? 4 : 3; // alloys differ by meV
const formatEnergy = (value) => formatNumber(value, ENERGY_DECIMALS);
const isPrediction = getValue("calculator", 0) === "network";

const createBadge = (className, text) => createNode("span", { className }, text);
const defineNumber = (key, heading, decimals) => ({
  key,
  heading,
  className: "number",
  render: (value) => formatNumber(value, decimals),
});

function renderNovelty(novelty, row) {
  if (novelty === "new") return createBadge("good", "new");
  const id = getValue("known_id", row);
  const label = novelty === "polymorph" ? "new polymorph of" : novelty;
  return id === null ? label : createNode("span", {}, `${label} `, createReferenceLink(id));
}

function renderPhases(phases) {
  return createNode("span", {}, ...phases.flatMap(([formula], index) => [index ? " + " : "", createFormula(formula)]));
}

const hasSeveralValues = (key) => report.columns[key]?.some((value, _, values) => value !== values[0]);
const hasNovelty = report.columns.novelty?.some((novelty) => novelty !== "unchecked");

const COLUMNS = [
  { key: "formula", heading: "Formula" },
  defineNumber("e_above_hull", isPrediction ? "Predicted to hull" : "To hull", ENERGY_DECIMALS),
  hasNovelty && { key: "novelty", heading: "New or known", render: renderNovelty },
  {
    key: "dynamically_stable",
    heading: "Phonons",
    render: (isStable) => (isStable ? createBadge("good", "stable") : createBadge("warning", "unstable")),
  },
  !isPrediction && defineNumber("predicted", "Predicted", ENERGY_DECIMALS),
  defineNumber("sigma", "σ", ENERGY_DECIMALS),
  defineNumber("potential_e_above_hull", "Potential", ENERGY_DECIMALS),
  defineNumber("band_gap", "Gap (eV)", 2),
  defineNumber("magnetization", "Moment (μB/cell)", 2),
  ...report.sites.map(([site, values]) => ({ key: `site.${site}`, heading: site, values })),
  { key: "kind", heading: "Perovskite" },
  { key: "distortion", heading: "Distortion" },
  report.columns.in_prototype?.includes(false) && {
    key: "in_prototype",
    heading: "Kept its prototype",
    render: (isKept) => (isKept ? "yes" : "no"),
  },
  { key: "lattice", heading: "Lattice" },
  defineNumber("n_atoms", "Atoms", 0),
  defineNumber("c_over_a", "c/a", 3),
  defineNumber("round", "Round", 0),
  hasSeveralValues("calculator") && { key: "calculator", heading: "Calculator" },
  { key: "decomposition", heading: "Competing phases", className: "phases", render: renderPhases },
  { key: "note", heading: "Note", className: "clipped" },
]
  .filter(Boolean)
  .map((column) => ({ values: report.columns[column.key], className: "", render: String, ...column }))
  .filter((column) => column.values);
