// The summary under the title, and what was done to the data.
import { byId, element } from "./dom.js";
import { counted } from "./format.js";
import { data } from "./payload.js";
import { rowNeurons, selection, where } from "./selection.js";

function unusualRows() {
  if (!data.table) return [];
  const { gross, offMap } = data.table;
  const kinds = [
    ["Gross outliers, which are placed but do not shape the map", (row) => gross[row]],
    ["Off the map, far from every neuron", (row) => offMap[row]],
    ["Without a place, as they have no values", (row) => rowNeurons[row] < 0],
  ];
  return kinds.flatMap(([words, test]) => {
    const rows = where(rowNeurons.length, test);
    const onclick = (event) => selection.chooseRows(rows, selection.modeOf(event));
    const button = element(
      "button",
      { className: "plain", onclick },
      `select ${counted(rows.length, "row")}`,
    );
    return rows.length ? [element("li", {}, `${words}: `, button)] : [];
  });
}

export function setUpNotes() {
  const { sizes, noun } = data.clusters;
  const size = `${counted(data.total, "row")} on a self-organizing map of ${data.grid.shape.join(" × ")} neurons`;
  byId("summary").textContent =
    `${size}, in ${counted(sizes.length, noun)}. Rows that are alike lie close together.`;
  const items = [...unusualRows(), ...data.notes.map((note) => element("li", {}, note))];
  byId("notes").append(
    ...(items.length ? items : [element("li", {}, "Every row and column is used.")]),
  );
}
