// Building nodes and downloads. Data reaches the page only as text nodes, never as markup.
const getNode = (id) => document.getElementById(id);

function createNode(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function createFormula(formula) {
  // The split leaves the amounts, which follow a symbol or a bracket, at the odd indices.
  const parts = formula.split(/(?<=[A-Za-z)])([\d.]+)/);
  return createNode("span", {}, ...parts.map((part, index) => (index % 2 ? createNode("sub", {}, part) : part)));
}

// A link if `id` is the Materials Project's, and otherwise text.
function createReferenceLink(id) {
  const match = /^(mp|mvc)-[0-9a-z]+/.exec(id);
  if (!match) return id;
  const href = `https://materialsproject.org/materials/${match[0]}`;
  return createNode("a", { href, target: "_blank", rel: "noreferrer" }, id);
}

const formatNumber = (value, decimals) => value.toFixed(decimals).replace(/^-(?=[0.]+$)/, "").replace("-", "−");
const formatCount = (count) => count.toLocaleString("en");
const toFileName = (text) => text.replace(/[^\w.-]+/g, "_");

function downloadText(fileName, text, type = "text/plain") {
  const href = URL.createObjectURL(new Blob([text], { type }));
  createNode("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
