// Colours of values and classes.

export const EMPTY = "#e6e8eb";
export const VIRIDIS = [
  "#440154",
  "#472d7b",
  "#3b528b",
  "#2c728e",
  "#21918c",
  "#28ae80",
  "#5ec962",
  "#addc30",
  "#fde725",
];
export const DIVERGING = ["#2166ac", "#92c5de", "#f7f7f7", "#f4a582", "#b2182b"];

export const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

/** Return the colour at a share of the way along some stops, as red, green and blue. */
export function along(stops, share) {
  const place = Math.min(Math.max(share, 0), 1) * (stops.length - 1);
  const first = Math.min(Math.floor(place), stops.length - 2);
  const [from, to] = [channels(stops[first]), channels(stops[first + 1])];
  return from.map((value, i) => Math.round(value + (to[i] - value) * (place - first)));
}

const SHADES = Array.from({ length: 128 }, (_, i) => `rgb(${along(VIRIDIS, i / 127)})`);

export function colorOf(layer, neuron) {
  const { low, high, logarithmic } = layer;
  const value = Math.min(Math.max(layer.values[neuron], low ?? -Infinity), high ?? Infinity);
  if (Number.isNaN(value)) return EMPTY;
  if (layer.classes) return layer.colors[value];
  const share = logarithmic
    ? Math.log(value / low) / Math.log(high / low)
    : (value - low) / (high - low);
  return SHADES[Math.round(127 * (Number.isFinite(share) ? share : 0.5))];
}
