// The page's compressed blocks, which payload.py writes. Each is decompressed when it is first needed.
function decompressBlock(name) {
  const binary = atob(getNode(`block-${name}`).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip")));
}

const libraries = {};

// Runs a library's script once, and returns the global variable that it defines.
function loadLibrary(name, globalName) {
  libraries[name] ??= decompressBlock(name)
    .text()
    .then((script) => {
      document.head.append(createNode("script", {}, script));
      // chemiscope contains another plotly.js, and removes the style sheet that has this id.
      getNode("plotly.js-style-global")?.removeAttribute("id");
      return window[globalName];
    });
  return libraries[name];
}

// A row is an index into each of these columns. Row 0 is nearest the hull.
const report = await decompressBlock("table").json();
const getValue = (key, row) => report.columns[key]?.[row] ?? null;
const siteColumns = new Map(report.sites);

// The row's CIF and POSCAR text, or null if the page does not have them.
async function loadStructureFiles(row) {
  const name = `structures-${Math.floor(row / report.structuresPerBlock)}`;
  if (!getNode(`block-${name}`)) return null;
  const files = (await decompressBlock(name).json())[row % report.structuresPerBlock];
  return files ? { cif: files[0], poscar: files[1] } : null;
}
