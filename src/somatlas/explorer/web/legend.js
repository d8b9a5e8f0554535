// The key to a layer's colours.
import { EMPTY, VIRIDIS } from "./colors.js";
import { element, swatch } from "./dom.js";
import { rounded } from "./format.js";
import { selection, where } from "./selection.js";

/** Write one of a layer's values. */
export function layerText(layer, value, finer = 1) {
  if (Number.isNaN(value)) return layer.empty ?? "none";
  if (layer.classes) return layer.classes[value];
  const range = layer.high - layer.low;
  const step = layer.logarithmic
    ? Math.abs(value)
    : Math.min(range, Math.max(Math.abs(value), range / 10));
  return rounded(value, step / finer);
}

export function colorBar(stops, labels, { clipsLow, clipsHigh } = {}) {
  const ramp = element("div", {
    className: "ramp",
    style: `background: linear-gradient(90deg, ${stops})`,
  });
  ramp.classList.toggle("clips-low", Boolean(clipsLow));
  ramp.classList.toggle("clips-high", Boolean(clipsHigh));
  const ticks = element(
    "div",
    { className: "ticks" },
    ...labels.map((label) => element("span", {}, label)),
  );
  return element("div", { className: "scale" }, ramp, ticks);
}

function scaleOf(layer, large) {
  const { low, high, logarithmic, clipsLow, clipsHigh } = layer;
  const text = (value) => layerText(layer, value, large ? 10 : 3);
  const middle = large
    ? text(logarithmic ? Math.sqrt(low * high) : (low + high) / 2)
    : logarithmic
      ? "log"
      : "";
  const labels = [(clipsLow ? "≤ " : "") + text(low), middle, (clipsHigh ? "≥ " : "") + text(high)];
  const parts = [colorBar(VIRIDIS, labels, layer)];
  const remark = (words) => large && parts.push(element("span", { className: "quiet" }, words));
  if (logarithmic) remark("Logarithmic scale.");
  if (clipsLow || clipsHigh) {
    const known = layer.values.filter(Number.isFinite).sort();
    remark(`Colours are clipped: values run from ${text(known[0])} to ${text(known.at(-1))}.`);
  }
  return parts;
}

function classesOf(layer) {
  const present = new Set(layer.values);
  return where(layer.classes.length, (code) => present.has(code)).map((code) => {
    const neurons = () => where(layer.values.length, (neuron) => layer.values[neuron] === code);
    const onclick = (event) => selection.click(neurons(), event);
    return element(
      "button",
      { className: "plain", onclick },
      swatch(layer.colors[code]),
      layer.classes[code],
    );
  });
}

export function legendOf(layer, large) {
  if (layer.pictures)
    return colorBar(
      VIRIDIS,
      [layer.low, layer.high].map((value) => layerText(layer, value, 3)),
    );
  const parts = layer.classes ? classesOf(layer) : scaleOf(layer, large);
  if (large && layer.values.some(Number.isNaN))
    parts.push(element("span", {}, swatch(EMPTY), layer.empty));
  return element("div", { className: "legend" }, ...parts);
}
