// The listed rows as a CSV file, with the columns that rows.csv has.
import { cellText } from "./format.js";
import { centreOf } from "./geometry.js";
import { data } from "./payload.js";

// As in cli/results.py: an apostrophe keeps text from running as a formula.
const FORMULA = /^(\s*[=+\-@][\s\S]|[\t\r])/;
const SIGNED_NUMBER = /^\s*[+-][\d.,]+([eE][+-]?\d+)?%?\s*$/;

function csvField(text) {
  const safe = FORMULA.test(text) && !SIGNED_NUMBER.test(text) ? `'${text}` : text;
  return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

function csvLine(row) {
  const { columns, numbers, neurons, clusters, distances, offMap } = data.table;
  const placed = neurons[row] >= 0;
  const place = [neurons[row], ...(placed ? centreOf(neurons[row]) : ["", ""]), clusters[row]];
  const fit = [cellText(distances, row), placed ? Boolean(offMap[row]) : ""];
  return [
    numbers[row],
    ...columns.map(({ cells }) => csvField(cellText(cells, row))),
    ...place,
    ...fit,
  ].join(",");
}

export function download(rows, selected) {
  const { columns, added, isSample } = data.table;
  const header = [added[0], ...columns.map(({ name }) => name), ...added.slice(1)]
    .map(csvField)
    .join(",");
  // The byte order mark makes Excel read UTF-8.
  const file = new Blob(["\ufeff", [header, ...rows.map(csvLine), ""].join("\n")], {
    type: "text/csv",
  });
  const stem = document.title
    .replace(/\.\w{2,7}$/, "")
    .replace(/[^\p{L}\p{N}]+/gu, "-")
    .slice(0, 60);
  const link = document.createElement("a");
  link.download = `${stem}-${selected ? "selected-" : ""}rows${isSample ? "-sample" : ""}.csv`;
  link.href = URL.createObjectURL(file);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
