// The filters' form, periodic table and labels. They write the state, and are redrawn from it.
const ARROW_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const filterForm = document.querySelector("#filters form");
const elementButtons = [...document.querySelectorAll("#periodic button:enabled")];

function connectControls() {
  getNode("filters").open = matchMedia("(min-width: 1001px)").matches;
  matchMedia("(min-width: 1001px)").onchange = () => (getNode("filters").open = true);
  for (const label of filterForm.querySelectorAll("[data-needs]")) {
    label.hidden = label.dataset.needs === "novelty" ? !hasNovelty : !report.columns[label.dataset.needs];
  }
  const calculators = [...new Set(report.columns.calculator)].filter(Boolean);
  filterForm.elements.calculator.append(...calculators.map((name) => new Option(name)));

  // Typing into one field makes one entry in the history.
  let editedField = null;
  filterForm.addEventListener("focusout", () => (editedField = null));
  filterForm.addEventListener("submit", (event) => event.preventDefault());
  filterForm.addEventListener("input", ({ target }) => {
    if (!target.name) return navigateTo(buildFragment({}), true);
    updateFilters({ [target.name]: target.value }, target === editedField && target.tagName === "INPUT");
    editedField = target;
  });
  elementButtons.forEach((button, index) => {
    button.tabIndex = index ? -1 : 0;
    button.addEventListener("click", () => toggleElement(button.value));
    button.addEventListener("keydown", moveElementFocus);
  });
  getNode("reset").addEventListener("click", () => navigateTo("#"));
}

// On one site an element is allowed or not. On any site it is required, then excluded, then neither.
function toggleElement(symbol) {
  const state = readState();
  const site = getNode("site").value;
  const hasSymbol = (key) => readList(state, key).includes(symbol);
  const setSymbol = (key, isListed) => ({
    [key]: readList(state, key).filter((other) => other !== symbol).concat(isListed ? [symbol] : []),
  });
  if (site) return updateFilters(setSymbol(`site.${site}`, !hasSymbol(`site.${site}`)));
  const isUnset = !hasSymbol("elements") && !hasSymbol("without");
  updateFilters({ ...setSymbol("elements", isUnset), ...setSymbol("without", hasSymbol("elements")) });
}

// The periodic table is one tab stop. Left and right follow the atomic number, up and down the group.
function moveElementFocus(event) {
  if (!(event.key in ARROW_STEPS)) return;
  event.preventDefault();
  const [horizontal, vertical] = ARROW_STEPS[event.key];
  const group = event.target.style.gridColumnStart;
  const candidates = elementButtons.filter((button) => horizontal || button.style.gridColumnStart === group);
  const next = candidates[candidates.indexOf(event.target) + horizontal + vertical] ?? event.target;
  event.target.tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
}

function drawControls(state, filters, rows) {
  for (const field of filterForm.querySelectorAll("[name]")) {
    const value = field.name === "max" ? readMaxDistance(state) : (state.get(field.name) ?? "");
    if (field.value !== value) field.value = value;
  }
  const removeFilter = (changes) => {
    updateFilters(changes);
    getNode("reset").focus();
  };
  const chips = filters.map(({ label, changes }) => createNode("button", { onclick: () => removeFilter(changes) }, label));
  getNode("chips").replaceChildren(...chips);
  drawPeriodicTable(state, rows);
}

function drawPeriodicTable(state, rows) {
  const site = getNode("site").value;
  const counts = new Map();
  for (const row of rows) {
    for (const symbol of site ? [siteColumns.get(site)[row]] : rowElements[row]) counts.set(symbol, (counts.get(symbol) ?? 0) + 1);
  }
  const maxCount = Math.max(1, ...counts.values());
  const [required, excluded] = [readList(state, site ? `site.${site}` : "elements"), readList(state, "without")];
  for (const button of elementButtons) {
    const count = counts.get(button.value) ?? 0;
    button.className = required.includes(button.value) ? "required" : excluded.includes(button.value) ? "excluded" : "";
    button.title = button.ariaLabel = `${button.value}: ${formatCount(count)} rows${button.className && `, ${button.className}`}`;
    button.style.setProperty("--shade", Math.sqrt(count / maxCount));
  }
  const usage = site ? `Select the elements to allow on site ${site}.` : "Select an element once to require it, and twice to exclude it.";
  getNode("periodic-hint").textContent = `${usage} The stronger its colour, the more rows have it.`;
}
