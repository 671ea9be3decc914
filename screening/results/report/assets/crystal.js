// A rotatable crystal, in chemiscope's viewer.
const FACE_TOLERANCE = 0.02; // fractional: an atom this near a face of the cell is repeated on the opposite one
const BOND_FACTOR = 1.3; // times the shortest distance of either atom to a neighbour
const MAX_LABELLED_ATOMS = 60;
const ROTATION_STEP = 0.15; // radians
const ATOM_RADIUS = 0.6; // Å
const [CAMERA_DISTANCE, FIELD_OF_VIEW] = [150, Math.PI / 9]; // the viewer's
let viewer = null;

// Reads only the layout that dft/io/writers.py writes.
function parsePoscar(text) {
  const lines = text.trim().split("\n").map((line) => line.split(" "));
  const symbols = lines[5].flatMap((symbol, index) => Array(Number(lines[6][index])).fill(symbol));
  const parseVectors = (vectors) => vectors.map((vector) => vector.map(Number));
  return { lattice: parseVectors(lines.slice(2, 5)), symbols, positions: parseVectors(lines.slice(8)) };
}

function listVisibleAtoms({ lattice, symbols, positions }) {
  return positions.flatMap((position, atom) => {
    const [first, second, third] = position.map((coordinate) => {
      const wrapped = coordinate - Math.floor(coordinate + FACE_TOLERANCE);
      return wrapped < FACE_TOLERANCE ? [wrapped, wrapped + 1] : [wrapped];
    });
    const images = first.flatMap((a) => second.flatMap((b) => third.map((c) => [a, b, c])));
    const toCartesian = (image) => [0, 1, 2].map((axis) => image.reduce((sum, value, i) => sum + value * lattice[i][axis], 0));
    return images.map((image) => ({ symbol: symbols[atom], position: toCartesian(image) }));
  });
}

function listBonds(atoms) {
  const distances = atoms.map((a) => atoms.map((b) => Math.hypot(...a.position.map((value, axis) => value - b.position[axis]))));
  const shortest = distances.map((row) => Math.min(...row.filter(Boolean)));
  const isBonded = (i, j) => i < j && distances[i][j] < BOND_FACTOR * Math.min(shortest[i], shortest[j]);
  return atoms.flatMap((_, i) => atoms.flatMap((_, j) => (isBonded(i, j) ? [[i, j, 1]] : [])));
}

function createViewer(chemiscope) {
  // The viewer inherits the document's adopted style sheets. Its settings dialog would open behind the panel.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(".chsp-viewer-button, .chsp-cell-info, .chemiscope-modal { display: none !important; }");
  document.adoptedStyleSheets = [sheet];
  const created = new chemiscope.MoleculeViewer(getNode("crystal"));
  getNode("crystal").addEventListener("keydown", (event) => {
    if (!(event.key in ARROW_STEPS)) return;
    event.preventDefault();
    const [horizontal, vertical] = ARROW_STEPS[event.key];
    rotateView(created.saveSettings().camera, ROTATION_STEP * horizontal, ROTATION_STEP * vertical);
  });
  return created;
}

// In the viewer's camera, `eye - center` and `up` are the crystal's z and y axes in screen coordinates.
function rotateView({ eye, center, up, zoom }, yaw, pitch) {
  const rotateVector = ({ x, y, z }) => {
    const depth = z * Math.cos(yaw) - x * Math.sin(yaw);
    return {
      x: x * Math.cos(yaw) + z * Math.sin(yaw),
      y: y * Math.cos(pitch) - depth * Math.sin(pitch),
      z: y * Math.sin(pitch) + depth * Math.cos(pitch),
    };
  };
  const addVectors = (a, b, sign) => ({ x: a.x + sign * b.x, y: a.y + sign * b.y, z: a.z + sign * b.z });
  const direction = rotateVector(addVectors(eye, center, -1));
  viewer.applySettings({ camera: { center, zoom, eye: addVectors(center, direction, 1), up: rotateVector(up) } });
}

// A camera that shows the whole cell, with the z axis upwards. The viewer's `center` is the negated centre.
function fitCamera([a, b, c]) {
  const getHalfDiagonal = (signB, signC) => a.map((value, axis) => (value + signB * b[axis] + signC * c[axis]) / 2);
  const radius = Math.max(...[1, -1].flatMap((signB) => [1, -1].map((signC) => Math.hypot(...getHalfDiagonal(signB, signC)))));
  const [x, y, z] = getHalfDiagonal(1, 1).map((value) => -value);
  const { clientWidth, clientHeight } = getNode("crystal");
  const distance = ((radius + ATOM_RADIUS) * Math.max(1, clientWidth / clientHeight)) / Math.tan(FIELD_OF_VIEW);
  return { center: { x, y, z }, eye: { x, y: y + 1, z }, up: { x: 0, y: 0, z: -1 }, zoom: CAMERA_DISTANCE - distance };
}

async function drawCrystal(poscar) {
  if (!viewer && !document.createElement("canvas").getContext("webgl2")) {
    getNode("crystal").textContent = "The crystal viewer needs WebGL.";
    return;
  }
  const chemiscope = await loadLibrary("chemiscope", "Chemiscope");
  viewer ??= createViewer(chemiscope);
  const crystal = parsePoscar(poscar);
  const atoms = listVisibleAtoms(crystal);
  const [x, y, z] = [0, 1, 2].map((axis) => atoms.map(({ position }) => position[axis]));
  const names = atoms.map(({ symbol }) => symbol);
  viewer.load({ size: atoms.length, names, x, y, z, cell: crystal.lattice.flat(), bonds: listBonds(atoms) });
  viewer.applySettings({ unitCell: true, atomLabels: atoms.length <= MAX_LABELLED_ATOMS });
  rotateView(fitCamera(crystal.lattice), -0.35, 0.25);
}
