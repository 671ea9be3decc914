// The dialog about one result. It is open while the state has the key `find`.
const panel = getNode("panel");
let panelRow = -1;

function connectPanel() {
  getNode("close").addEventListener("click", () => panel.close());
  // The crystal viewer cancels this key's default action.
  panel.addEventListener("keydown", ({ key }) => key === "Escape" && panel.close());
  panel.addEventListener("close", () => {
    if (panel.open || panelRow < 0) return;
    const href = location.hash;
    navigateTo(buildFragment({ find: null }));
    [...document.querySelectorAll("#finds tbody a")].find((link) => link.hash === href)?.focus();
  });
  document.querySelector("#values th:nth-child(2)").textContent = report.potential ? `Potential (${report.potential})` : "Potential";
}

function describeResult(row) {
  const link = createReferenceLink(getValue("known_id", row) ?? "");
  const novelty = {
    new: ["The reference does not list this composition."],
    polymorph: ["The reference lists this composition as ", link, ", in another structure."],
    known: [`The reference lists this ${getValue("known_structure", row) ? "structure" : "composition"} as `, link, "."],
    unchecked: ["Whether it is new is unchecked."],
  };
  // `hullscan verify` gives the phonons of the given structure, and the energy of its lowest distortion.
  const subject = !report.exportArguments && getValue("distortion", row) ? " This is a distortion of the given structure, which" : " It";
  const phonons = {
    true: `${subject} has no imaginary phonon mode.`,
    false: `${subject} has an imaginary phonon mode.`,
    null: " Its dynamic stability is unchecked.",
  };
  return [...novelty[getValue("novelty", row)], phonons[getValue("dynamically_stable", row)]];
}

const PROPERTIES = [
  ["e_form", "Formation energy", (value) => `${formatEnergy(value)} eV/atom`],
  ["band_gap", "Band gap", (value) => `${formatNumber(value, 2)} eV`],
  ["magnetization", "Moment", (value) => `${formatNumber(value, 2)} μB/cell`],
  ["lowest_frequency", "Lowest frequency", (value) => `${formatNumber(value, 2)} THz`],
  ["distortion", "Distortion", String],
  ["energy_gain", "Gain by distortion", (value) => `${formatEnergy(value)} eV/atom`],
  ["checks", "Checks", (value) => value.replaceAll("_", " ").replace(/, ?/g, ", ") || "none"],
  ["calculator", "Calculator", String],
  ["note", "Note", String],
];

function drawValues(row) {
  getNode("panel-title").replaceChildren(createFormula(formulas[row]));
  getNode("verdict").replaceChildren(...describeResult(row));
  const cells = listEstimates(row).map(({ value, sigma }) =>
    createNode("td", {}, value === null ? "–" : formatEnergy(value) + (sigma === null ? "" : ` ± ${formatEnergy(sigma)}`)),
  );
  document.querySelector("#values tbody tr").replaceChildren(...cells);
  const properties = PROPERTIES.filter(([key]) => getValue(key, row) !== null).flatMap(([key, label, format]) => [
    createNode("dt", {}, label),
    createNode("dd", {}, format(getValue(key, row))),
  ]);
  getNode("properties").replaceChildren(...properties);
  const phases = listPhases(row).map(([formula, fraction, id]) =>
    createNode("li", {}, `${fraction.toFixed(2)} `, createFormula(formula), " ", id && id !== formula ? createReferenceLink(id) : ""),
  );
  getNode("decomposition").replaceChildren(...phases);
  getNode("competitors").hidden = !phases.length;
}

function describeCell(cif) {
  const readItem = (tag) => new RegExp(`^${tag} '?([^'\\n]+)`, "m").exec(cif)[1];
  const lengths = [..."abc"].map((axis) => `${axis} = ${Number(readItem(`_cell_length_${axis}`)).toFixed(3)}`);
  const group = `${readItem("_symmetry_space_group_name_H-M").replace(/^(\w) 1 (\S+) 1$/, "$1$2").replaceAll(" ", "")} (${readItem("_symmetry_Int_Tables_number")})`;
  return `${group}, ${lengths.join(", ")} Å.${isPrediction ? " This is the unrelaxed prototype, at an estimated volume." : ""}`;
}

async function drawStructure(row) {
  const files = await loadStructureFiles(row);
  if (row !== panelRow) return;
  getNode("crystal").hidden = getNode("downloads").hidden = !files;
  getNode("cell").textContent = files ? describeCell(files.cif) : "This page does not contain the structure.";
  const command = buildDftCommand(row, Boolean(files));
  getNode("dft").hidden = !command;
  getNode("command-hint").textContent = command?.hint;
  const words = command?.line.split(/(?<= )/) ?? [];
  getNode("command").replaceChildren(...words.map((word) => createNode("span", {}, word)));
  if (!files) return;
  getNode("cif").onclick = () => downloadText(`${getFileStem(row)}.cif`, files.cif, "chemical/x-cif");
  getNode("poscar").onclick = () => downloadText(`${getFileStem(row)}.vasp`, files.poscar, "application/octet-stream");
  await drawCrystal(files.poscar);
}

async function drawPanel(state) {
  const id = state.get("find");
  const row = id ? formulas.findIndex((_, index) => getRowId(index) === id) : -1;
  if (row === panelRow) return;
  panelRow = row;
  if (row < 0) return panel.close();
  drawValues(row);
  panel.showModal();
  panel.ariaBusy = "true";
  await Promise.all([drawStructure(row), drawFigure("hull-section", buildHullSection(row), { staticPlot: true })]);
  panel.ariaBusy = "false";
}
