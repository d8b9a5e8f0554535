// The one selection that every view shows and changes: some neurons, and some of the listed rows.
import { data } from "./payload.js";

export const rowNeurons = data.table?.neurons ?? new Int32Array();

/** Return the numbers below `count` that pass a test. */
export function where(count, test) {
  const found = [];
  for (let i = 0; i < count; i++) if (test(i)) found.push(i);
  return found;
}

class Selection {
  mode = "replace"; // or "add" or "remove": what the toolbar says
  neurons = new Uint8Array(data.hits.length);
  rowMask = new Uint8Array(rowNeurons.length);
  rows = [];
  marked = []; // rows that are pointed out on the maps
  nNeurons = 0;
  weights = new Float64Array(data.hits.length); // how many selected rows each neuron has
  ofWholeNeurons = true; // false once rows were chosen one by one, as by time
  #listeners = { change: [], mark: [] };

  get isEmpty() {
    return !this.nNeurons && !this.rows.length;
  }

  on(kind, listener) {
    this.#listeners[kind].push(listener);
  }

  /** Return what a gesture does: the keys held overrule the toolbar. */
  modeOf(event) {
    if (event.altKey) return "remove";
    return event.shiftKey || event.ctrlKey || event.metaKey ? "add" : this.mode;
  }

  /** Change by whole neurons. `spares` may name rows of theirs that stay as they are. */
  chooseNeurons(neurons, mode, spares = () => false) {
    const value = this.#begin(mode);
    const chosen = new Uint8Array(this.neurons.length);
    for (const neuron of neurons) [chosen[neuron], this.neurons[neuron]] = [1, value];
    rowNeurons.forEach((neuron, row) => {
      if (chosen[neuron] && !(value && spares(row))) this.rowMask[row] = value;
    });
    this.#finish();
  }

  /** Change by rows. A neuron is selected as long as one of its rows is. */
  chooseRows(rows, mode) {
    const value = this.#begin(mode);
    for (const row of rows) this.rowMask[row] = value;
    for (const row of rows) if (rowNeurons[row] >= 0) this.neurons[rowNeurons[row]] = 0;
    rowNeurons.forEach((neuron, row) => {
      if (neuron >= 0 && this.rowMask[row]) this.neurons[neuron] = 1;
    });
    this.ofWholeNeurons = false;
    this.#finish();
  }

  /** A click on some neurons. With a key held, it removes them if they are all selected. */
  click(neurons, event, spares) {
    const held = event.shiftKey || event.ctrlKey || event.metaKey;
    const undoes = held && neurons.every((neuron) => this.neurons[neuron]);
    this.chooseNeurons(neurons, undoes ? "remove" : this.modeOf(event), spares);
  }

  clear() {
    this.chooseNeurons([], "replace");
  }

  mark(rows) {
    this.marked = rows;
    for (const listener of this.#listeners.mark) listener();
  }

  #begin(mode) {
    if (mode === "replace") {
      this.neurons.fill(0);
      this.rowMask.fill(0);
      this.ofWholeNeurons = true;
    }
    return mode === "remove" ? 0 : 1;
  }

  #finish() {
    this.rows = where(rowNeurons.length, (row) => this.rowMask[row]);
    this.nNeurons = this.neurons.reduce((sum, chosen) => sum + chosen, 0);
    this.marked = this.marked.filter((row) => this.rowMask[row]);
    this.weights = Float64Array.from(data.hits, (hits, i) =>
      this.ofWholeNeurons ? hits * this.neurons[i] : 0,
    );
    if (!this.ofWholeNeurons) {
      for (const row of this.rows) if (rowNeurons[row] >= 0) this.weights[rowNeurons[row]]++;
    }
    for (const listener of this.#listeners.change) listener();
  }
}

export const selection = new Selection();
