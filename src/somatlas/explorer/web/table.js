// The selected rows, or all, a page at a time.
import { EMPTY } from "./colors.js";
import { byId, element, swatch } from "./dom.js";
import { download } from "./download.js";
import { remarkOn } from "./find.js";
import { cellNumber, cellText, counted, rounded, whole } from "./format.js";
import { data } from "./payload.js";
import { rowNeurons, selection, where } from "./selection.js";

const PAGE_ROWS = 15;
const MOST_SHOWN_COLUMNS = 80;

/** A computed float is shown to 10 digits. The download has them all. */
function brief(cells, row) {
  const isLong = cells instanceof Float64Array && Math.abs(cells[row]) < 1e7;
  return isLong ? String(Number(cells[row].toPrecision(10))) : cellText(cells, row);
}

/** Return each column's name, its cells to sort by, and how to show one. */
function tableColumns() {
  const { columns, added, numbers, clusters, distances } = data.table;
  const ours = (place, cells, show) => ({ name: added[place], cells, show, isAdded: true });
  const cluster = (row) => [
    swatch(data.clusters.colors[clusters[row]] ?? EMPTY),
    clusters[row] < 0 ? "none" : clusters[row],
  ];
  const distance = (row) => [
    rowNeurons[row] < 0 ? "" : `${rounded(distances[row])} `,
    element("b", {}, remarkOn(row)),
  ];
  return [
    ours(0, numbers, (row) => [numbers[row]]),
    ...columns
      .slice(0, MOST_SHOWN_COLUMNS)
      .map(({ name, cells }) => ({ name, cells, show: (row) => [brief(cells, row)] })),
    ours(4, clusters, cluster),
    ours(1, rowNeurons, (row) => [rowNeurons[row]]),
    ours(5, distances, distance),
  ];
}

/** Numbers come in their order, then text in its own, and empty cells last. */
function sortedRows(rows, cells, direction) {
  const numbers = Float64Array.from(cells, cellNumber);
  const collator = new Intl.Collator(undefined, { numeric: true });
  const rank = (row) => (!Number.isNaN(numbers[row]) ? 0 : cellText(cells, row) ? 1 : 2);
  const compare = (a, b) =>
    rank(a) === 1 ? collator.compare(cells[a], cells[b]) : numbers[a] - numbers[b] || 0;
  return rows.toSorted((a, b) => rank(a) - rank(b) || direction * compare(a, b));
}

class RowTable {
  columns = tableColumns();
  order = where(rowNeurons.length, () => true); // of all rows
  sorting = { column: null, direction: 1 };

  constructor() {
    byId("previous").onclick = () => this.turnTo(this.first - PAGE_ROWS);
    byId("next").onclick = () => this.turnTo(this.first + PAGE_ROWS);
    byId("download").onclick = () => download(this.rows, !selection.isEmpty);
    selection.on("change", () => this.update());
    selection.on("mark", () => this.turnTo(this.first));
    this.update();
  }

  update() {
    this.rows = selection.isEmpty ? this.order : this.order.filter((row) => selection.rowMask[row]);
    const count = counted(this.rows.length, selection.isEmpty ? "row" : "selected row");
    byId("download").textContent = `Download ${data.table.isSample ? "a sample: " : ""}${count}`;
    byId("download").disabled = !this.rows.length;
    this.turnTo(0);
  }

  sortBy(column) {
    this.sorting = {
      column,
      direction: this.sorting.column === column ? -this.sorting.direction : 1,
    };
    this.order = sortedRows(this.order, column.cells, this.sorting.direction);
    this.update();
  }

  turnTo(first) {
    this.first = first;
    const rows = this.rows.slice(first, first + PAGE_ROWS);
    byId("table").replaceChildren(
      element(
        "thead",
        {},
        element("tr", {}, ...this.columns.map((column) => this.#heading(column))),
      ),
      element("tbody", {}, ...rows.map((row) => this.#line(row))),
    );
    byId("pager").hidden = this.rows.length <= PAGE_ROWS;
    byId("page").textContent =
      `${whole(first + 1)} to ${whole(first + rows.length)} of ${whole(this.rows.length)}`;
    byId("previous").disabled = !first;
    byId("next").disabled = first + PAGE_ROWS >= this.rows.length;
  }

  #heading(column) {
    const arrow = this.sorting.column !== column ? "" : this.sorting.direction > 0 ? " ▲" : " ▼";
    const button = element(
      "button",
      { className: "plain", onclick: () => this.sortBy(column) },
      column.name + arrow,
    );
    return element("th", { className: column.isAdded ? "added" : "" }, button);
  }

  #line(row) {
    const className = selection.marked.length === 1 && selection.marked[0] === row ? "marked" : "";
    // Dragging over text, to copy it, is no click.
    const onclick = () => getSelection().isCollapsed && selection.mark([row]);
    return element(
      "tr",
      { className, onclick },
      ...this.columns.map(({ show }) => element("td", {}, ...show(row))),
    );
  }
}

export function setUpTable() {
  if (!data.table) return;
  const count = data.table.columns.length;
  const more =
    count > MOST_SHOWN_COLUMNS
      ? ` These are the first ${MOST_SHOWN_COLUMNS} columns; the download has ${whole(count)}.`
      : "";
  byId("table-line").textContent =
    `Press a row to mark it on the maps, or a heading to sort.${more}`;
  byId("table-panel").hidden = false;
  new RowTable();
}
