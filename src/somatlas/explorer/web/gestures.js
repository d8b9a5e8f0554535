// Telling clicks from drags, for mouse, pen and touch alike.
import { showTooltip } from "./dom.js";

const SLIP = 10; // pixels that a click may move

/** The handlers get points in the canvas's CSS pixels. `drag` gets none when a drag is over. */
export function listen(canvas, { click, drag, drop, describe }) {
  let path = null;
  let dragging = false;
  const pointOf = (event) => {
    const box = canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  };
  const end = () => {
    [path, dragging] = [null, false];
    drag([]);
  };
  canvas.onpointerdown = (event) => {
    if (event.button || !event.isPrimary) return;
    canvas.setPointerCapture(event.pointerId);
    path = [pointOf(event)];
    showTooltip(event, null);
  };
  canvas.onpointermove = (event) => {
    if (!event.isPrimary) return;
    const point = pointOf(event);
    if (!path) return showTooltip(event, describe(point));
    path.push(point);
    dragging ||= Math.hypot(point[0] - path[0][0], point[1] - path[0][1]) > SLIP;
    if (dragging) drag(path);
  };
  canvas.onpointerup = (event) => {
    if (!path || !event.isPrimary) return;
    const [drawn, dragged] = [path, dragging];
    end();
    if (dragged) drop(drawn, event);
    else click(drawn[0], event);
  };
  canvas.onpointercancel = end;
  canvas.onpointerleave = (event) => showTooltip(event, null);
}
