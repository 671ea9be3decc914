// Start the page. Every change goes through the URL, so links, reloading and the Back button restore it.
let selectedRows = [];

function drawPage() {
  const state = readState();
  const filters = listFilters(state);
  selectedRows = selectRows(state, filters);
  drawControls(state, filters, selectedRows);
  drawTable(state, selectedRows);
  drawPanel(state);
}

if (getNode("finds")) {
  connectControls();
  connectTable();
  connectPanel();
  getNode("csv").onclick = () => downloadText(`${toFileName(report.title)}.csv`, formatCsv(selectedRows), "text/csv");
  addEventListener("popstate", drawPage);
  addEventListener("beforeprint", () => drawPrintedTable(selectedRows));
  addEventListener("afterprint", drawPage);
  drawPage();
  requestAnimationFrame(() => setTimeout(() => performance.mark("table-drawn")));
}
await drawCharts();
document.body.dataset.loaded = "true";
