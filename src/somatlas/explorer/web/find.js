// Finding rows by number, id or name, and saying where the marked ones are.
import { byId } from "./dom.js";
import { cellText, counted } from "./format.js";
import { clusterName } from "./map.js";
import { data } from "./payload.js";
import { rowNeurons, selection, where } from "./selection.js";

/** Return the rows of the first way of matching that finds any, from the strictest on. */
function findRows(query) {
  const { columns, numbers } = data.table;
  const [text, number] = [query.toLowerCase(), Number(query)];
  const equals = (cell) =>
    typeof cell === "string" ? cell.trim().toLowerCase() === text : cell === number;
  const contains = (cell) => typeof cell === "string" && cell.toLowerCase().includes(text);
  const among = (some, test) => (row) => some.some(({ cells }) => test(cells[row]));
  const naming = columns.filter((column) => column.identifies);
  const asked = text.match(/^(?:row|#)\s*(\d+)$/);
  const isNumbered = (row) => numbers[row] === number && String(number) === text; // 007 is an id
  const ways = [
    (row) =>
      asked ? numbers[row] === Number(asked[1]) : isNumbered(row) || among(naming, equals)(row),
    among(naming, Number.isNaN(number) ? contains : equals),
    among(columns, equals),
    among(Number.isNaN(number) ? columns : naming, contains),
  ];
  for (const way of ways) {
    const rows = where(numbers.length, way);
    if (rows.length) return rows;
  }
  return [];
}

export function remarkOn(row) {
  if (rowNeurons[row] < 0) return "no place";
  return data.table.gross[row] ? "gross outlier" : data.table.offMap[row] ? "off the map" : "";
}

/** Return a row's number, with the first cells that identify it. */
export function rowName(row) {
  const naming = data.table.columns.filter((column) => column.identifies).slice(0, 2);
  const names = naming.map(({ cells }) => cellText(cells, row).slice(0, 60)).filter(Boolean);
  return `Row ${data.table.numbers[row]}${names.length ? ` (${names.join(", ")})` : ""}`;
}

function markedText() {
  const [row, second] = selection.marked;
  if (row === undefined) return "";
  if (second !== undefined) return `The red dots mark ${counted(selection.marked.length, "row")}.`;
  if (rowNeurons[row] < 0) return `${rowName(row)} has no values, and so no place on the map.`;
  const facts = [
    `neuron ${rowNeurons[row]}`,
    clusterName(data.table.clusters[row]).toLowerCase(),
    remarkOn(row),
  ];
  return `The red dot marks ${rowName(row).replace("R", "r")}: ${facts.filter(Boolean).join(", ")}.`;
}

export function setUpFind() {
  const box = byId("find");
  box.hidden = !data.table;
  let timer;
  const search = () => {
    clearTimeout(timer);
    const query = box.value.trim();
    if (!query) return selection.mark([]);
    const rows = findRows(query);
    selection.chooseRows(rows, selection.mode);
    selection.mark(rows);
    if (rows.length) return;
    byId("status").textContent = `No row ${data.table.isSample ? "of the sample " : ""}matches.`;
  };
  // While adding or removing, half a name must not count.
  box.oninput = () => {
    clearTimeout(timer);
    if (selection.mode === "replace") timer = setTimeout(search, 250);
  };
  box.addEventListener("keydown", (event) => event.key === "Enter" && search());
  for (const kind of ["change", "mark"])
    selection.on(kind, () => (byId("marked").textContent = markedText()));
}
