// Starts the page. page.py joins the modules into one scope, so top-level names must differ.
import { setUpClusters } from "./clusters.js";
import { setUpComparison } from "./comparison.js";
import { setUpFind } from "./find.js";
import { setUpNotes } from "./notes.js";
import { setUpPattern } from "./pattern.js";
import { data } from "./payload.js";
import { setUpMap, setUpPlanes } from "./planes.js";
import { selection } from "./selection.js";
import { setUpTable } from "./table.js";
import { setUpTimeline } from "./timeline.js";
import { setUpToolbar } from "./toolbar.js";

setUpNotes();
setUpToolbar();
setUpClusters();
setUpComparison();
setUpPattern();
setUpFind();
setUpTable();
setUpPlanes();
const timeline = setUpTimeline();
const map = setUpMap((layer) => timeline?.follow(layer));

// For tests and screenshots. The canvases are drawn in the frame after they get their widths.
window.explorer = { data, selection, map, timeline };
for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
document.body.dataset.ready = "true";
