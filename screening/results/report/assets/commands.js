// The shell command that prepares one result for DFT.
const quoteArgument = (text) => (/^[\w.,:=+/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);
const getFileStem = (row) => toFileName(getRowId(row));

// Null if the result is from a file, and the page has no structure for it.
function buildDftCommand(row, hasStructure) {
  const directory = `${getFileStem(row)}-vasp`;
  if (report.exportArguments) {
    const sites = report.sites.map(([site, symbols]) => `--site=${site}=${symbols[row]}`);
    const selection = [`--formula=${formulas[row]}`, ...sites, `--limit=${rowRanks[row]}`];
    const words = ["hullscan", "export", ...report.exportArguments, ...selection, "--format=vasp", `--out=${directory}`];
    const others = rowRanks[row] > 1 ? ", and for the lower results with its formula" : "";
    return { hint: `This writes VASP inputs for the relaxed structure${others}.`, line: words.map(quoteArgument).join(" ") };
  }
  if (!hasStructure) return null;
  const program = [
    "from pathlib import Path",
    "from dft.calculators.vasp import Vasp",
    "from dft.io.structures import read_crystals",
    `Vasp().write_inputs(read_crystals("${getFileStem(row)}.vasp")[0], Path("${directory}"))`,
  ];
  return { hint: "Download the POSCAR. In its directory, this writes VASP inputs.", line: `python -c '${program.join("; ")}'` };
}
