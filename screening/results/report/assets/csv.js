// The filtered rows as CSV, with the column names and the escapes of `hullscan export`.
function formatCsvCell(value) {
  if (typeof value !== "string") return value ?? "";
  if (value === "NaN") return '"Na1N1"'; // pandas reads even a quoted NaN as missing
  const text = /^\s*[=+\-@]/.test(value) ? `'${value}` : value; // or a spreadsheet would run it as a formula
  return `"${text.replaceAll('"', '""')}"`;
}

function formatCsv(rows) {
  const { formula, decomposition, ...others } = report.columns;
  const columns = [["formula", formula], ...report.sites, ...Object.entries(others)];
  const names = columns.map(([name]) => name).concat(decomposition ? ["decomposition"] : []);
  const formatPhases = (phases) => phases && JSON.stringify(Object.fromEntries(phases));
  const listValues = (row) =>
    columns.map(([, values]) => values[row]).concat(decomposition ? [formatPhases(decomposition[row])] : []);
  return [names, ...rows.map(listValues)].map((values) => `${values.map(formatCsvCell).join(",")}\n`).join("");
}
