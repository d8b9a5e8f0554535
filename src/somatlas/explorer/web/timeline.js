// The rows over time, as dots. It shows the selection, and a drag selects a period.
import { channels } from "./colors.js";
import { byId, onWidth, prepare } from "./dom.js";
import { rowName } from "./find.js";
import { cellNumber, cellText } from "./format.js";
import { listen } from "./gestures.js";
import { clusterName } from "./map.js";
import { data } from "./payload.js";
import { selection, where } from "./selection.js";
import { dateTicks, numberTicks } from "./ticks.js";

const FRAME = { left: 56, right: 10, top: 8, bottom: 180, height: 204 };
const pixelOf = (hex) => new Uint32Array(Uint8Array.of(...channels(hex), 255).buffer)[0];

/** Return the least and greatest value, but not further than the bulk's own width beyond it. */
function spanOf(values, tail = 0) {
  const known = Float64Array.from(values).filter(Number.isFinite).sort();
  if (!known.length) return [0, 1];
  const skipped = Math.floor(tail * known.length);
  const [from, to] = [known[skipped], known.at(-1 - skipped)];
  const reach = to - from || Infinity;
  const [low, high] = [Math.max(known[0], from - reach), Math.min(known.at(-1), to + reach)];
  const pad = Math.max(1, Math.abs(low) * 1e-9);
  return low < high ? [low, high] : [low - pad, high + pad];
}

function holdsNumbers({ name, cells }) {
  const filled = cells.filter(
    (cell, row) => row % Math.ceil(cells.length / 200) === 0 && cell !== "",
  );
  const numbers = filled.filter((cell) => Number.isFinite(cellNumber(cell)));
  return name !== data.table.time.name && numbers.length > filled.length / 2;
}

class Timeline {
  canvas = byId("timeline");
  times = data.table.time.values;
  period = spanOf(this.times);
  zoomed = false;
  columns = [
    { name: "Distance to the map", cells: data.table.distances },
    ...data.table.columns.filter(holdsNumbers).slice(0, 200),
  ];
  #dots = document.createElement("canvas");

  constructor() {
    const chooser = byId("timeline-column");
    chooser.append(...this.columns.map(({ name }, place) => new Option(name, place)));
    chooser.onchange = () => this.show(this.columns[chooser.value]);
    byId("zoom").onclick = () => this.#zoom();
    listen(this.canvas, {
      click: (point, event) => this.#click(point, event),
      drag: (path) => this.draw(path),
      drop: (path, event) => this.#drop(path, event),
      describe: (point) => this.#describe(point),
    });
    onWidth(this.canvas, (width) => {
      this.width = width;
      this.paint();
    });
    selection.on("change", () => this.paint());
    selection.on("mark", () => this.draw());
    this.show(this.columns[0]);
    this.follow(data.clusters.traits[0]?.[0] ?? {});
  }

  /** Show the column of a layer, if that holds numbers. */
  follow({ column }) {
    const found = this.columns.findLast(({ name }) => name === column);
    if (found) this.show(found);
  }

  show(column) {
    this.column = column;
    this.values = Float64Array.from(column.cells, cellNumber);
    this.range = spanOf(this.values, 0.05);
    const clips = this.values.some((value) => value < this.range[0] || value > this.range[1]);
    byId("timeline-column").value = this.columns.indexOf(column);
    byId("timeline-line").textContent =
      `Each dot is a row, coloured by its ${data.clusters.noun}, along ${data.table.time.name}. Drag to select a period.` +
      (clips ? " Values beyond the scale lie on its edge." : "");
    this.paint();
  }

  x(time) {
    const [start, end] = this.period;
    return FRAME.left + ((time - start) / (end - start)) * (this.width - FRAME.left - FRAME.right);
  }

  /** A row without a value lies just under the frame. */
  y(value) {
    if (Number.isNaN(value)) return FRAME.bottom + 5;
    const share = (value - this.range[0]) / (this.range[1] - this.range[0]);
    return FRAME.bottom - Math.min(Math.max(share, 0), 1) * (FRAME.bottom - FRAME.top);
  }

  #inView(row) {
    return this.times[row] >= this.period[0] && this.times[row] <= this.period[1];
  }

  /** Set the dots pixel by pixel, which takes a tenth of the time of drawing them. */
  paint() {
    byId("zoom").textContent = this.zoomed ? "Show all times" : "Zoom to the selection";
    byId("zoom").disabled = !this.zoomed && !selection.rows.length;
    if (!this.width) return;
    const context = prepare(this.#dots, this.width, FRAME.height);
    const image = context.createImageData(this.#dots.width, this.#dots.height);
    const pixels = new Uint32Array(image.data.buffer);
    const plot = (rows, colorAt) => {
      const size = Math.round((rows.length > 3000 ? 2 : 4) * devicePixelRatio);
      for (const row of rows) {
        const left = Math.round(this.x(this.times[row]) * devicePixelRatio - size / 2);
        const top = Math.round(this.y(this.values[row]) * devicePixelRatio - size / 2);
        const color = colorAt(row);
        for (let y = top; y < top + size; y++) {
          for (let x = left; x < left + size; x++) pixels[y * image.width + x] = color;
        }
      }
    };
    const [colors, pale] = [["#1c2430", ...data.clusters.colors].map(pixelOf), pixelOf("#dde1e6")];
    const inView = where(this.times.length, (row) => this.#inView(row));
    if (!selection.isEmpty) plot(inView, () => pale);
    plot(
      inView.filter((row) => selection.isEmpty || selection.rowMask[row]),
      (row) => colors[data.table.clusters[row] + 1],
    );
    context.putImageData(image, 0, 0);
    this.draw();
  }

  draw(path = []) {
    if (!this.width) return;
    const context = prepare(this.canvas, this.width, FRAME.height);
    this.#drawAxes(context);
    context.drawImage(this.#dots, 0, 0, this.width, FRAME.height);
    Object.assign(context, { strokeStyle: "#e4002b", lineWidth: 2, fillStyle: "#0b62a433" });
    for (const row of selection.marked.slice(0, 200).filter((each) => this.#inView(each))) {
      context.beginPath();
      context.arc(this.x(this.times[row]), this.y(this.values[row]), 6, 0, 2 * Math.PI);
      context.stroke();
    }
    if (path.length) context.fillRect(path[0][0], 0, path.at(-1)[0] - path[0][0], FRAME.bottom + 8);
  }

  #drawAxes(context) {
    const write = (text, x, y, textAlign, room) => {
      Object.assign(context, {
        font: "11px system-ui",
        fillStyle: "#5a6575",
        textBaseline: "middle",
        textAlign,
      });
      context.fillText(text, x, y, room);
      context.fillStyle = "#eceff3";
    };
    for (const [value, label] of numberTicks(...this.range, 5)) {
      write(label, FRAME.left - 6, this.y(value), "right", FRAME.left - 6);
      context.fillRect(FRAME.left, this.y(value), this.width - FRAME.left - FRAME.right, 1);
    }
    const ticks = data.table.time.dated ? dateTicks : numberTicks;
    for (const [time, label] of ticks(...this.period, Math.max(this.width / 120, 2))) {
      write(
        label,
        this.x(time),
        FRAME.height - 8,
        this.x(time) > this.width - 40 ? "right" : "center",
        120,
      );
      context.fillRect(this.x(time), FRAME.top, 1, FRAME.bottom - FRAME.top + 6);
    }
  }

  #zoom() {
    this.zoomed = !this.zoomed;
    this.period = spanOf(this.zoomed ? selection.rows.map((row) => this.times[row]) : this.times);
    this.paint();
  }

  #rowNear([x, y]) {
    let [best, least] = [-1, 12 ** 2];
    this.times.forEach((time, row) => {
      const square = (this.x(time) - x) ** 2 + (this.y(this.values[row]) - y) ** 2;
      if (square < least && this.#inView(row)) [best, least] = [row, square];
    });
    return best;
  }

  #click(point, event) {
    const row = this.#rowNear(point);
    if (row < 0) return;
    selection.chooseRows([row], selection.modeOf(event));
    selection.mark([row]);
  }

  #drop(path, event) {
    const [from, to] = [path[0][0], path.at(-1)[0]].sort((a, b) => a - b);
    const within = (row) =>
      this.#inView(row) && this.x(this.times[row]) >= from && this.x(this.times[row]) <= to;
    selection.chooseRows(where(this.times.length, within), selection.modeOf(event));
  }

  #describe(point) {
    const row = this.#rowNear(point);
    if (row < 0) return null;
    return [
      rowName(row),
      `${this.column.name}: ${cellText(this.column.cells, row)}`,
      clusterName(data.table.clusters[row]),
    ];
  }
}

/** Return the timeline, if the rows have times. */
export function setUpTimeline() {
  byId("timeline-panel").hidden = !data.table?.time;
  return data.table?.time ? new Timeline() : null;
}
