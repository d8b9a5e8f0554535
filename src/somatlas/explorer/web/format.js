// Numbers as text.

export const whole = (value) => Math.round(value).toLocaleString("en-US");
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);

export function percent(share) {
  if (share > 0.001 && share < 0.005) return `${(100 * share).toFixed(1)}%`;
  return `${Math.abs(Math.round(100 * share))}%`;
}

/** Write a value with two digits of `step`, and never with a factor left out. */
export function rounded(value, step = Math.abs(value) / 10) {
  if (!Number.isFinite(value)) return "none";
  const decimals = 1 - Math.floor(Math.log10(step || Math.abs(value) || 1));
  if (decimals > 8 || Math.abs(value) >= 1e15) {
    const short = Number(value.toPrecision(4));
    const plain = short === 0 || (Math.abs(short) >= 1e-4 && Math.abs(short) < 1e15);
    return plain ? value.toLocaleString("en-US", { maximumSignificantDigits: 9 }) : short.toExponential();
  }
  const options = { maximumFractionDigits: Math.max(decimals, 0) };
  return value.toLocaleString("en-US", options).replace(/^-0$/, "0");
}

/** Write some values with enough digits to tell the first from the others. */
export function toldApart(values, deviation) {
  const nearest = Math.min(...values.slice(1).map((other) => Math.abs(other - values[0])));
  const step = Math.max(Math.min(nearest, deviation || nearest), (deviation || nearest) / 10);
  const stepFor = (value) => Math.max(step, Math.abs(value - values[0]) / 10);
  return values.map((value) => rounded(value, Math.min(stepFor(value), Math.abs(value) || step)));
}

/** Return a cell as it was typed. A float gets the fewest digits that mean the same number. */
export function cellText(cells, row) {
  const cell = cells[row];
  if (typeof cell === "string") return cell;
  if (Number.isNaN(cell)) return "";
  for (let digits = 6; cells instanceof Float32Array && digits <= 9; digits++) {
    const short = Number(cell.toPrecision(digits));
    if (Math.fround(short) === cell) return String(short);
  }
  return String(cell);
}

/** Return a cell's number, or NaN. A percentage counts as it is written. */
export const cellNumber = (cell) =>
  typeof cell === "number" ? cell : cell.trim() ? Number(cell.replace(/%\s*$/, "")) : NaN;
