// Making elements. Text only ever becomes a text node, so a user's words are never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const swatch = (color) =>
  element("span", { className: "swatch", style: `background: ${color}` });

/** Give a canvas its height and the screen's resolution. Return a context in CSS pixels. */
export function prepare(canvas, width, height) {
  canvas.style.height = `${height}px`;
  canvas.width = Math.max(Math.round(width * devicePixelRatio), 1);
  canvas.height = Math.max(Math.round(height * devicePixelRatio), 1);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** Call `action` once the element has a width, and whenever that changes. */
export function onWidth(target, action) {
  let last = 0;
  new ResizeObserver(
    ([
      {
        contentRect: { width },
      },
    ]) => {
      if (!width || width === last) return;
      last = width;
      requestAnimationFrame(() => action(width));
    },
  ).observe(target);
}

export function showTooltip(event, lines) {
  const tip = byId("tooltip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.replaceChildren(
    ...lines.map((line, i) => element("div", {}, i ? line : element("b", {}, line))),
  );
  const beside = (at, size, room) => Math.max(at + 16 + size < room ? at + 16 : at - 12 - size, 0);
  tip.style.left = "0";
  tip.style.top = `${beside(event.clientY, tip.offsetHeight, innerHeight)}px`;
  tip.style.left = `${beside(event.clientX, tip.offsetWidth, innerWidth - 16)}px`;
}
