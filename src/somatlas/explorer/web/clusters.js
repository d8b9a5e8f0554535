// A card for each cluster, which says what sets it apart and selects it.
import { byId, element } from "./dom.js";
import { capitalized, counted, percent, rounded, toldApart } from "./format.js";
import { clusterName } from "./map.js";
import { data } from "./payload.js";
import { selection, where } from "./selection.js";

function traitOf({ column, level, isShare, values, deviation }) {
  const [mean, low, high] = isShare ? values.map(percent) : toldApart(values, deviation);
  const side = values[0] > values[2] ? "▲ " : values[0] < values[1] ? "▼ " : "◆ ";
  const others = `others ${low === high ? low : `${low} to ${high}`}`;
  const ordered = level !== null && !isShare;
  return element(
    "span",
    {},
    element("span", { className: "quiet" }, side),
    isShare ? `${column} ${level} ` : `${column} `,
    element("b", {}, ordered ? level : mean),
    " ",
    element(
      "span",
      { className: "quiet others" },
      ordered ? `(rank ${mean}; ${others})` : `(${others})`,
    ),
  );
}

function targetOf({ name, labels, values }, number) {
  const typical = labels ? (labels[number] ?? "none") : rounded(values[number] ?? NaN);
  const share = labels?.[number] ? ` in ${percent(values[number])} of rows` : "";
  return element(
    "span",
    {},
    labels ? `${name}: ` : `Mean ${name}: `,
    element("b", {}, typical),
    share,
  );
}

function cardOf(size, number) {
  const { labels, colors, traits, targets } = data.clusters;
  const neurons = where(labels.length, (neuron) => labels[neuron] === number);
  const card = element(
    "button",
    { className: "cluster", style: `--color: ${colors[number]}` },
    element("b", {}, clusterName(number)),
    ` · ${counted(size, "row")} (${percent(size / data.total)})`,
    ...targets.map((target) => targetOf(target, number)),
    ...traits[number].map(traitOf),
  );
  card.onclick = (event) => selection.click(neurons, event, (row) => data.table.gross[row]);
  selection.on("change", () => {
    card.ariaPressed =
      selection.ofWholeNeurons && neurons.every((neuron) => selection.neurons[neuron]);
  });
  return card;
}

export function setUpClusters() {
  const { noun, verdict, sizes } = data.clusters;
  byId("clusters-title").textContent = `${capitalized(noun)}s`;
  const help =
    sizes.length > 1
      ? ` Each ${noun} shows means that are highest ▲, lowest ▼ or between ◆. Press one to select it.`
      : "";
  byId("verdict").textContent = verdict + help;
  byId("clusters").append(...sizes.map(cardOf));
}
