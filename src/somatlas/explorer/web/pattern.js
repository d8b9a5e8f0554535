// For fields and series: the selected neurons' mean pattern, and its difference from all.
import { DIVERGING, EMPTY, VIRIDIS, along, channels } from "./colors.js";
import { byId, element } from "./dom.js";
import { rounded } from "./format.js";
import { colorBar } from "./legend.js";
import { data } from "./payload.js";
import { selection } from "./selection.js";

const MOST_PICTURES = 900;

function meanPattern(weights) {
  const { values } = data.field;
  const mean = new Float64Array(values.length / weights.length);
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  weights.forEach((weight, neuron) => {
    if (!weight) return;
    for (let i = 0; i < mean.length; i++)
      mean[i] += (weight / total) * values[neuron * mean.length + i];
  });
  return mean;
}

function rangeOf(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return [low, high];
}

function pictureOf(values, [low, high], stops) {
  const [height, width] = data.field.shape;
  const canvas = element("canvas", { width, height, style: "object-fit: contain" });
  const image = new ImageData(width, height);
  values.forEach((value, i) => {
    const color = Number.isNaN(value)
      ? channels(EMPTY)
      : along(stops, (value - low) / (high - low || 1));
    const row = Math.floor(i / width);
    image.data.set(
      [...color, 255],
      4 * ((data.field.upwards ? height - 1 - row : row) * width + (i % width)),
    );
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function imageOf(values, [low, high], stops) {
  return [
    pictureOf(values, [low, high], stops),
    colorBar(
      stops,
      [low, high].map((value) => rounded(value, high - low)),
    ),
  ];
}

/** Return a layer with each neuron's image in its cell, if there are images and room for them. */
export function patternLayers() {
  const count = data.hits.length;
  if (data.field?.shape.length !== 2 || count > MOST_PICTURES) return [];
  const { values } = data.field;
  const [size, [low, high]] = [values.length / count, rangeOf(values)];
  let made;
  const picture = (_, neuron) =>
    pictureOf(values.subarray(neuron * size, (neuron + 1) * size), [low, high], VIRIDIS);
  const pictures = () => (made ??= Array.from({ length: count }, picture));
  return [
    {
      title: "Patterns",
      line: "The typical pattern of each neuron: its prototype.",
      low,
      high,
      pictures,
    },
  ];
}

function lineOf(values, [low, high]) {
  const canvas = element("canvas", { width: 300, height: 180, style: "image-rendering: auto" });
  const context = Object.assign(canvas.getContext("2d"), { strokeStyle: "#0b62a4", lineWidth: 3 });
  values.forEach((value, i) =>
    context.lineTo(
      (300 * i) / (values.length - 1),
      175 - (170 * (value - low)) / (high - low || 1),
    ),
  );
  context.stroke();
  return [canvas, `Scale: ${rounded(low, high - low)} to ${rounded(high, high - low)}`];
}

export function setUpPattern() {
  if (!data.field) return;
  const [overall, range] = [meanPattern(data.hits), rangeOf(data.field.values)];
  const draw = data.field.shape.length === 2 ? imageOf : lineOf;
  selection.on("change", () => {
    byId("pattern").hidden = !selection.nNeurons;
    if (!selection.nNeurons) return;
    const mean = meanPattern(
      selection.weights.some(Boolean) ? selection.weights : selection.neurons,
    );
    const difference = mean.map((value, i) => value - overall[i]);
    const reach = Math.max(...rangeOf(difference).map(Math.abs));
    byId("pattern").replaceChildren(
      element("div", {}, "Its pattern", ...draw(mean, range, VIRIDIS)),
      element("div", {}, "Minus that of all", ...draw(difference, [-reach, reach], DIVERGING)),
    );
  });
}
