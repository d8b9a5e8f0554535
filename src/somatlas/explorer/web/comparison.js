// Bars for the columns in which the selection differs most from all rows.
import { byId, element } from "./dom.js";
import { percent, toldApart } from "./format.js";
import { data } from "./payload.js";
import { selection } from "./selection.js";

const MOST_BARS = data.field ? 3 : 8;

/** Return the selection's mean minus that of all rows, in standard deviations. */
function scoreOf({ scores, counts }) {
  let [sum, total] = [0, 0];
  selection.weights.forEach((weight, neuron) => {
    if (!weight) return;
    const share = (weight * counts[neuron]) / data.hits[neuron];
    sum += share * scores[neuron];
    total += share;
  });
  return sum / total;
}

/** Undo the logarithm of data/logarithms.py, which is a straight line below its floor. */
const fromLogarithm = (value, floor) =>
  value < Math.log(floor) ? floor * (1 + value - Math.log(floor)) : Math.exp(value);

function meansOf({ mean, deviation, floor, isShare, levels }, score) {
  const means = [mean + score * deviation, mean];
  if (isShare) return means.map(percent);
  if (levels) return means.map((rank) => levels[Math.round(rank)]);
  if (floor === null) return toldApart(means, deviation);
  return toldApart(
    means.map((value) => fromLogarithm(value, floor)),
    0,
  );
}

function barOf({ feature, score }, longest) {
  const [own, all] = meansOf(feature, score);
  const words = [
    `${feature.name} `,
    element("b", {}, own),
    element("span", { className: "quiet" }, ` (${all})`),
  ];
  const bar = element("div", { className: score > 0 ? "above" : "below" });
  bar.style.width = `${(50 * Math.abs(score)) / longest}%`;
  const track = element(
    "div",
    { className: "track", title: `${score.toFixed(2)} standard deviations` },
    bar,
  );
  return element("div", { className: "bar" }, element("span", {}, ...words), track);
}

function comparisonLine(nBars, longest) {
  if (selection.isEmpty)
    return `Select cells or a ${data.clusters.noun} to compare their rows with all rows.`;
  if (!nBars) return "The selection has no rows to compare. Gross outliers do not count.";
  const exact = selection.ofWholeNeurons && data.table;
  const whose = exact ? "Its mean" : "The mean of its neurons";
  return `${whose}, and in brackets that of all rows. A full bar is ${longest.toFixed(1)} standard deviations.`;
}

export function setUpComparison() {
  const update = () => {
    const found = data.features
      .map((feature) => ({ feature, score: scoreOf(feature) }))
      .filter(({ score }) => Number.isFinite(score))
      .sort((a, b) => Math.abs(b.score) - Math.abs(a.score))
      .slice(0, MOST_BARS);
    const longest = Math.max(Math.abs(found[0]?.score ?? 0), 1);
    byId("comparison").replaceChildren(...found.map((each) => barOf(each, longest)));
    byId("comparison-line").textContent = comparisonLine(found.length, longest);
  };
  selection.on("change", update);
  update();
}
