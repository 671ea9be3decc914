// One result's position on the hull: a section from its main competing phase to the mixture of the others.
const escapeMarkup = (text) => createNode("span", {}, text).innerHTML;
const formatPlotFormula = (formula) => escapeMarkup(formula).replace(/(?<=[A-Za-z)])([\d.]+)/g, "<sub>$1</sub>");

// The hull distances of the network, the potential and DFT. A `value` is null if it was not calculated.
function listEstimates(row) {
  const distance = getValue("e_above_hull", row);
  const isDft = !getValue("model_labelled", row);
  const potential = isDft || isPrediction ? getValue("potential_e_above_hull", row) : distance;
  return [
    { name: "network", value: getValue("predicted", row), sigma: getValue("sigma", row), color: "#94a1b2", symbol: "circle" },
    { name: "potential", value: potential, sigma: null, color: "#d9730d", symbol: "diamond" },
    { name: "DFT", value: isDft ? distance : null, sigma: null, color: "#149c8c", symbol: "square" },
  ];
}

const listPhases = (row) => (getValue("decomposition", row) ?? []).toSorted((a, b) => b[1] - a[1]);

function buildHullSection(row) {
  const phases = listPhases(row);
  const names = phases.map(([formula]) => formatPlotFormula(formula));
  const isSection = phases.length > 1; // otherwise the hull is only an energy level
  const x = isSection ? 1 - phases[0][1] : 0.5;
  const ticks = isSection
    ? { tickvals: [0, 1], ticktext: [names[0], names.slice(1).join("<br>+ ")] }
    : { tickvals: [0.5], ticktext: [names.length ? `against the lowest other ${names[0]}` : "against its competing phases"] };
  const distance = getValue("e_above_hull", row);
  const line = { mode: "lines", line: { color: "#7c8896", width: 2 } };
  const data = [{ ...line, name: "hull without it", x: [0, 1], y: [0, 0], mode: isSection ? "lines+markers" : "lines" }];
  if (isSection && distance < 0) data.push({ ...line, name: "with it", x: [0, x, 1], y: [0, distance, 0], line: { ...line.line, dash: "dot" } });
  for (const { name, value, sigma, color, symbol } of listEstimates(row).filter(({ value }) => value !== null)) {
    const error_y = { visible: sigma !== null, array: [sigma], color };
    data.push({ name, mode: "markers", x: [x], y: [value], error_y, marker: { color, symbol, size: 11 } });
  }
  const layout = {
    xaxis: { ...ticks, range: [-0.12, 1.12], showgrid: false, zeroline: false, automargin: true },
    yaxis: { title: { text: "eV/atom", standoff: 8 }, zeroline: false, automargin: true },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", font: { size: 11 } },
    margin: { l: 10, r: 10, t: 28, b: 10 },
  };
  return { data, layout };
}
