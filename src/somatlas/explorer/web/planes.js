// The large map with its choice of layers, and the small planes of all columns.
import { byId, element } from "./dom.js";
import { whole } from "./format.js";
import { legendOf } from "./legend.js";
import { MapView } from "./map.js";
import { patternLayers } from "./pattern.js";
import { data } from "./payload.js";

const FIRST_PLANES = data.field ? 12 : 24;
const targetLayers = data.layers.filter((layer) => "column" in layer);
const mapLayers = [...new Set([...targetLayers, ...patternLayers(), ...data.layers])];
const allLayers = [...mapLayers, ...data.planes];

/** Return the large map. `onLayer` hears of each layer that it shows. */
export function setUpMap(onLayer) {
  const view = new MapView(byId("map"), allLayers[0], true);
  const options = (layers) =>
    layers.map((layer) => new Option(layer.title, allLayers.indexOf(layer)));
  const chooser = byId("layer");
  chooser.append(
    ...options(mapLayers),
    element("optgroup", { label: "Columns" }, ...options(data.planes)),
  );
  chooser.onchange = () => {
    const layer = allLayers[chooser.value];
    byId("layer-title").textContent = layer.title;
    byId("layer-line").textContent = layer.line;
    byId("legend").replaceChildren(legendOf(layer, true));
    document.body.classList.toggle("other-classes", Boolean(layer.classes) && "column" in layer);
    view.show(layer);
    onLayer(layer);
  };
  chooser.onchange();
  return view;
}

function planeOf(layer) {
  const enlarge = () => {
    byId("layer").value = allLayers.indexOf(layer);
    byId("layer").onchange();
    byId("map-panel").scrollIntoView({ block: "nearest" });
  };
  const name = element(
    "button",
    { className: "plain", title: layer.line, onclick: enlarge },
    layer.title,
  );
  const canvas = element("canvas", { role: "img", ariaLabel: layer.title });
  new MapView(canvas, layer, false);
  return element("div", { className: "plane" }, name, canvas, legendOf(layer, false));
}

export function setUpPlanes() {
  const [filter, more, made] = [byId("plane-filter"), byId("more-planes"), new Map()];
  const layers = [...targetLayers, ...data.planes];
  let all = layers.length <= FIRST_PLANES + 6;
  const update = () => {
    const found = layers.filter((layer) =>
      layer.title.toLowerCase().includes(filter.value.trim().toLowerCase()),
    );
    // Columns that stand side by side tend to be alike, so the first few are spread out.
    const step = all ? 1 : Math.max(found.length / FIRST_PLANES, 1);
    const shown = Array.from(
      { length: Math.round(found.length / step) },
      (_, i) => found[Math.floor(i * step)],
    );
    for (const layer of shown) if (!made.has(layer)) made.set(layer, planeOf(layer));
    byId("planes").replaceChildren(...shown.map((layer) => made.get(layer)));
    more.hidden = shown.length === found.length;
    more.textContent = `These are ${shown.length} of ${whole(found.length)} planes. Show all`;
  };
  filter.hidden = all;
  filter.oninput = update;
  more.onclick = () => {
    all = true;
    update();
  };
  update();
}
