// The buttons for selecting, and the line that says what is selected.
import { byId } from "./dom.js";
import { counted, percent } from "./format.js";
import { data } from "./payload.js";
import { selection } from "./selection.js";

function statusText() {
  if (selection.isEmpty) return "Click a cell, or draw a loop round some.";
  const neurons = counted(selection.nNeurons, "neuron");
  const isSample = data.table?.isSample ?? true;
  if (isSample && !selection.ofWholeNeurons)
    return `${counted(selection.rows.length, "row")} of the sample in ${neurons}`;
  const count = isSample
    ? selection.weights.reduce((sum, weight) => sum + weight)
    : selection.rows.length;
  const share = count / data.total;
  return `${counted(count, "row")} (${count && share <= 0.001 ? "≤ 0.1%" : percent(share)}) in ${neurons}`;
}

export function setUpToolbar() {
  const buttons = [...byId("modes").children];
  const setMode = (mode) => {
    selection.mode = mode;
    for (const button of buttons) button.ariaPressed = button.dataset.mode === mode;
  };
  const clear = () => {
    byId("find").value = "";
    setMode("replace");
    selection.clear();
  };
  const update = () => {
    byId("status").textContent = statusText();
    byId("clear").disabled = selection.isEmpty;
  };
  for (const button of buttons) button.onclick = () => setMode(button.dataset.mode);
  byId("clear").onclick = clear;
  addEventListener("keydown", (event) => event.key === "Escape" && clear());
  selection.on("change", update);
  update();
}
