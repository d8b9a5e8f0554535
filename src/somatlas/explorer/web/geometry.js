// The grid's cells, in the map's own coordinates. There, y points up.
import { data } from "./payload.js";
import { where } from "./selection.js";

const { sides, xy } = data.grid;
export const nNeurons = xy.length / 2;
export const centreOf = (neuron) => [xy[2 * neuron], xy[2 * neuron + 1]];

const RADIUS = 0.5 / Math.cos(Math.PI / sides);
const CORNERS = Array.from({ length: sides }, (_, side) => {
  const angle = (Math.PI * (2 * side - 1)) / sides;
  return [RADIUS * Math.cos(angle), RADIUS * Math.sin(angle)];
});

function extent(axis) {
  const values = xy.filter((_, i) => i % 2 === axis).sort();
  return [values[0] - RADIUS, values.at(-1) + RADIUS];
}
export const bounds = { x: extent(0), y: extent(1) };

/** For each side of each cell, the neuron beyond it, or -1. */
const beyond = (() => {
  const key = (x, y) => Math.round(2 * x) * 1e6 + Math.round(sides === 6 ? y / Math.sqrt(0.75) : y);
  const at = new Map(
    where(nNeurons, () => true).map((neuron) => [key(...centreOf(neuron)), neuron]),
  );
  return Int32Array.from({ length: nNeurons * sides }, (_, i) => {
    const [x, y] = centreOf(Math.floor(i / sides));
    const angle = (2 * Math.PI * (i % sides)) / sides;
    return at.get(key(x + Math.cos(angle), y + Math.sin(angle))) ?? -1;
  });
})();

/** Add a neuron's cell to a path, wider by `growth` so that no seam shows. */
export function addCell(path, neuron, growth = 1) {
  const [x, y] = centreOf(neuron);
  CORNERS.forEach(([dx, dy], i) => path[i ? "lineTo" : "moveTo"](x + growth * dx, y + growth * dy));
}

/** Return the cells' edges for which `parts(neuron, neighbour)` holds. Beyond the rim lies -1. */
export function edgesWhere(parts) {
  const path = new Path2D();
  beyond.forEach((other, i) => {
    const neuron = Math.floor(i / sides);
    if (!parts(neuron, other)) return;
    const [[x, y], from, to] = [centreOf(neuron), CORNERS[i % sides], CORNERS[(i + 1) % sides]];
    path.moveTo(x + from[0], y + from[1]);
    path.lineTo(x + to[0], y + to[1]);
  });
  return path;
}

/** Return the neuron under a point, or -1. */
export function neuronAt([x, y]) {
  let [best, least] = [-1, RADIUS];
  for (let neuron = 0; neuron < nNeurons; neuron++) {
    const distance = Math.hypot(xy[2 * neuron] - x, xy[2 * neuron + 1] - y);
    if (distance <= least) [best, least] = [neuron, distance];
  }
  return best;
}

/** Return the neurons whose centres a loop winds round. */
export function neuronsInside(loop) {
  return where(nNeurons, (neuron) => {
    const [x, y] = centreOf(neuron);
    let winding = 0;
    for (let i = 0, j = loop.length - 1; i < loop.length; j = i++) {
      const a = loop[j],
        b = loop[i];
      if (a[1] > y === b[1] > y) continue;
      if (x < a[0] + ((y - a[1]) / (b[1] - a[1])) * (b[0] - a[0])) winding += b[1] > a[1] ? 1 : -1;
    }
    return winding !== 0;
  });
}
