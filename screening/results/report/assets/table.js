// The table of finds: one page of rows on the screen, and all filtered rows in print.
const PAGE_ROWS = 20;

// Rows with one formula are told apart by their rank, as in CuPt, CuPt~2, CuPt~3.
const rowRanks = [];
const formulaCounts = new Map();
for (const formula of formulas) {
  formulaCounts.set(formula, (formulaCounts.get(formula) ?? 0) + 1);
  rowRanks.push(formulaCounts.get(formula));
}
const getRowId = (row) => (rowRanks[row] > 1 ? `${formulas[row]}~${rowRanks[row]}` : formulas[row]);

function connectTable() {
  const headings = COLUMNS.map(({ key, heading, className }) => {
    const onclick = () => {
      const { column, sign } = readSort(readState());
      updateFilters({ sort: column.key === key && sign > 0 ? `-${key}` : key });
    };
    return createNode("th", { className, scope: "col" }, createNode("button", { onclick }, heading));
  });
  document.querySelector("#finds thead tr").append(...headings);
}

function createCell({ key, values, className, render }, row) {
  const value = values[row];
  if (key !== "formula") return createNode("td", { className }, value === null ? "" : render(value, row));
  return createNode("td", {}, createNode("a", { href: buildFragment({ find: getRowId(row) }) }, createFormula(value)));
}

function drawRows(rows) {
  const body = createNode("tbody", {});
  for (const row of rows) body.append(createNode("tr", {}, ...COLUMNS.map((column) => createCell(column, row))));
  document.querySelector("#finds tbody").replaceWith(body);
}

function drawTable(state, rows) {
  const pageCount = Math.max(1, Math.ceil(rows.length / PAGE_ROWS));
  const page = Math.min(Math.max(Number.parseInt(state.get("page")) || 1, 1), pageCount);
  const start = (page - 1) * PAGE_ROWS;
  const shown = rows.slice(start, start + PAGE_ROWS);
  drawRows(shown);
  const [first, last, total] = [start + 1, start + shown.length, rows.length].map(formatCount);
  getNode("counter").value = rows.length ? `${first}–${last} of ${total}` : "No row matches";
  for (const [id, target] of [["previous", page - 1], ["next", page + 1]]) {
    getNode(id).disabled = target < 1 || target > pageCount;
    getNode(id).onclick = () => navigateTo(buildFragment({ page: target }));
  }
  const { column, sign } = readSort(state);
  document.querySelectorAll("#finds th").forEach((heading, index) => {
    heading.ariaSort = COLUMNS[index] !== column ? null : sign > 0 ? "ascending" : "descending";
  });
}

function drawPrintedTable(rows) {
  drawRows(rows);
  getNode("counter").value = `${formatCount(rows.length)} rows, energies in eV/atom`;
}
