// A map on a canvas, large or small: one layer, the clusters' borders, the selection and marks.
import { colorOf } from "./colors.js";
import { onWidth, prepare } from "./dom.js";
import { capitalized, counted } from "./format.js";
import {
  addCell,
  bounds,
  centreOf,
  edgesWhere,
  nNeurons,
  neuronAt,
  neuronsInside,
} from "./geometry.js";
import { listen } from "./gestures.js";
import { layerText } from "./legend.js";
import { data } from "./payload.js";
import { rowNeurons, selection, where } from "./selection.js";

const { labels: neuronClusters, noun: clusterNoun } = data.clusters;
const BORDERS = edgesWhere(
  (neuron, other) => other > neuron && neuronClusters[neuron] !== neuronClusters[other],
);
const MOST_NUMBERED = 40;

// Maps of one size share the picture of the selection.
const overlays = new Map();
selection.on("change", () => overlays.clear());
selection.on("mark", () => overlays.clear());

export const clusterName = (number) =>
  number < 0 ? `No ${clusterNoun}` : `${capitalized(clusterNoun)} ${number}`;

/** Return the neuron of a cluster that is nearest to its middle. */
function middleOf(cluster) {
  const centres = where(nNeurons, (neuron) => neuronClusters[neuron] === cluster).map(centreOf);
  const mean = [0, 1].map(
    (axis) => centres.reduce((sum, centre) => sum + centre[axis], 0) / centres.length,
  );
  const away = ([x, y]) => Math.hypot(x - mean[0], y - mean[1]);
  return centres.reduce((best, centre) => (away(centre) < away(best) ? centre : best), centres[0]);
}

export class MapView {
  #cells = document.createElement("canvas");
  #visible = true;
  #stale = false;

  constructor(canvas, layer, large) {
    Object.assign(this, { canvas, layer, large });
    listen(canvas, {
      click: (point, event) => this.#click(point, event),
      drag: (path) => this.draw(path),
      drop: (path, event) => this.#drop(path, event),
      describe: (point) => this.#describe(point),
    });
    onWidth(canvas, (width) => this.#resize(width));
    const refresh = () => (this.#visible ? this.draw() : (this.#stale = true));
    selection.on("change", refresh);
    selection.on("mark", refresh);
    new IntersectionObserver(
      (entries) => {
        this.#visible = entries.at(-1).isIntersecting;
        if (this.#visible && this.#stale) this.draw();
      },
      { rootMargin: "800px" },
    ).observe(canvas);
  }

  show(layer) {
    this.layer = layer;
    if (this.width) this.#paint();
  }

  toScreen([x, y]) {
    return [this.origin[0] + x * this.unit, this.origin[1] - y * this.unit];
  }

  toMap([x, y]) {
    return [(x - this.origin[0]) / this.unit, (this.origin[1] - y) / this.unit];
  }

  draw(lasso = []) {
    if (!this.width) return;
    this.#stale = false;
    const context = prepare(this.canvas, this.width, this.height);
    context.drawImage(this.#cells, 0, 0, this.width, this.height);
    context.drawImage(this.#overlay(), 0, 0, this.width, this.height);
    for (const point of lasso) context.lineTo(...point);
    context.closePath();
    Object.assign(context, { fillStyle: "#ffffff55", strokeStyle: "#111", lineWidth: 1.5 });
    context.setLineDash([5, 3]);
    context.fill();
    context.stroke();
  }

  #resize(width) {
    // A lasso can start in the margin.
    const [margin, tallest] = this.large ? [18, 430] : [5, width];
    const [across, up] = [bounds.x[1] - bounds.x[0], bounds.y[1] - bounds.y[0]];
    this.unit = Math.min((width - 2 * margin) / across, (tallest - 2 * margin) / up);
    [this.width, this.height] = [width, Math.ceil(up * this.unit + 2 * margin)];
    this.origin = [
      (width - (bounds.x[0] + bounds.x[1]) * this.unit) / 2,
      margin + bounds.y[1] * this.unit,
    ];
    this.#paint();
  }

  /** Run `action` with a context in the map's coordinates. */
  #inMap(context, action) {
    context.save();
    context.transform(this.unit, 0, 0, -this.unit, ...this.origin);
    context.lineCap = "round";
    action((path, color, pixels) => {
      Object.assign(context, { strokeStyle: color, lineWidth: pixels / this.unit });
      context.stroke(path);
    });
    context.restore();
  }

  #paint() {
    const context = prepare(this.#cells, this.width, this.height);
    const roomy = this.large && this.unit > 12;
    this.#inMap(context, (stroke) => {
      for (let neuron = 0; neuron < nNeurons; neuron++) {
        context.beginPath();
        addCell(context, neuron, 1 + (roomy ? -0.5 : 0.8) / this.unit);
        context.fillStyle = this.layer.pictures ? "#c9ced6" : colorOf(this.layer, neuron);
        context.fill();
      }
      stroke(BORDERS, "white", this.large ? 3 : 1.2);
    });
    context.imageSmoothingEnabled = false;
    this.layer.pictures?.().forEach((picture, neuron) => {
      const [x, y] = this.toScreen(centreOf(neuron));
      const scale =
        ((data.grid.sides === 6 ? 0.76 : 0.92) * this.unit) /
        Math.max(picture.width, picture.height);
      const [width, height] = [scale * picture.width, scale * picture.height];
      context.drawImage(picture, x - width / 2, y - height / 2, width, height);
    });
    this.draw();
  }

  #overlay() {
    const key = `${this.large} ${this.width}`;
    if (overlays.has(key)) return overlays.get(key);
    const canvas = document.createElement("canvas");
    const context = prepare(canvas, this.width, this.height);
    if (!selection.isEmpty) this.#veil(context);
    if (this.large) this.#numberClusters(context);
    for (const neuron of new Set(selection.marked.map((row) => rowNeurons[row]))) {
      if (neuron < 0) continue;
      context.beginPath();
      context.arc(...this.toScreen(centreOf(neuron)), this.large ? 7 : 4, 0, 2 * Math.PI);
      Object.assign(context, {
        fillStyle: "#e4002b",
        strokeStyle: "white",
        lineWidth: this.large ? 2.5 : 1.5,
      });
      context.fill();
      context.stroke();
    }
    overlays.set(key, canvas);
    return canvas;
  }

  /** Pale all but the selected neurons, and outline those. */
  #veil(context) {
    const { neurons } = selection;
    context.fillStyle = "#ffffff8c";
    context.fillRect(0, 0, this.width, this.height);
    this.#inMap(context, (stroke) => {
      Object.assign(context, { globalCompositeOperation: "destination-out", fillStyle: "black" });
      for (const neuron of where(nNeurons, (each) => neurons[each])) {
        context.beginPath();
        addCell(context, neuron, 1 + 0.8 / this.unit);
        context.fill();
      }
      context.globalCompositeOperation = "source-over";
      stroke(
        edgesWhere((neuron, other) => neurons[neuron] && !neurons[other]),
        "#111",
        this.large ? 2 : 1,
      );
    });
  }

  #numberClusters(context) {
    const count = data.clusters.sizes.length;
    if (count < 2 || count > MOST_NUMBERED) return;
    Object.assign(context, {
      font: "bold 12px system-ui",
      textAlign: "center",
      textBaseline: "middle",
    });
    Object.assign(context, {
      fillStyle: "#111",
      strokeStyle: "white",
      lineWidth: 4,
      lineJoin: "round",
    });
    for (let cluster = 0; cluster < count; cluster++) {
      const middle = middleOf(cluster);
      if (!middle) continue;
      const label = `${clusterNoun[0].toUpperCase()}${cluster}`; // a bare number could pass for a class
      context.strokeText(label, ...this.toScreen(middle));
      context.fillText(label, ...this.toScreen(middle));
    }
  }

  #click(point, event) {
    const neuron = neuronAt(this.toMap(point));
    if (neuron >= 0) selection.click([neuron], event);
  }

  /** A stroke that encloses no neuron takes those that it crosses. */
  #drop(path, event) {
    const loop = path.map((point) => this.toMap(point));
    let neurons = neuronsInside(loop);
    if (!neurons.length) neurons = loop.map(neuronAt).filter((neuron) => neuron >= 0);
    if (neurons.length) selection.chooseNeurons(neurons, selection.modeOf(event));
  }

  #describe(point) {
    const neuron = neuronAt(this.toMap(point));
    if (neuron < 0) return null;
    const layers = new Set(
      [this.layer, ...data.layers].filter(
        (layer) => layer.values && ("column" in layer || layer === this.layer),
      ),
    );
    const values = [...layers].map(
      (layer) => `${layer.title}: ${layerText(layer, layer.values[neuron], 100)}`,
    );
    return [
      `Neuron ${neuron}`,
      `${counted(data.hits[neuron], "row")} · ${clusterName(neuronClusters[neuron])}`,
      ...values,
    ];
  }
}
