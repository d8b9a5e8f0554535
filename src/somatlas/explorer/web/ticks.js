// Round values and dates for an axis, as pairs of a value and its label.
import { rounded } from "./format.js";

const SECOND = 1000,
  MINUTE = 60 * SECOND,
  HOUR = 60 * MINUTE,
  DAY = 24 * HOUR,
  MONTH = 30.44 * DAY;
const CLOCK_STEPS = [
  ...[1, 5, 15].map((n) => n * SECOND),
  ...[1, 5, 15].map((n) => n * MINUTE),
  ...[1, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 14].map((n) => n * DAY),
];

function multiples(step, low, high) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

export function numberTicks(low, high, most) {
  const step = roundStep((high - low) / most);
  return multiples(step, low, high).map((value) => [value, rounded(value, step)]);
}

export function dateTicks(low, high, most) {
  const least = (high - low) / most;
  const label = (time, length) => new Date(time).toISOString().slice(0, length).replace("T", " ");
  const step = CLOCK_STEPS.find((each) => each >= least);
  if (step)
    return multiples(step, low, high).map((time) => [
      time,
      label(time, step >= DAY ? 10 : step >= MINUTE ? 16 : 19),
    ]);
  const months =
    [1, 2, 3, 6, 12].find((each) => each * MONTH >= least) ?? 12 * roundStep(least / (12 * MONTH));
  return multiples(months, low / MONTH - 2, high / MONTH + 2)
    .map((month) => Date.UTC(1970, month))
    .filter((time) => time >= low && time <= high)
    .map((time) => [time, label(time, months >= 12 ? 4 : 7)]);
}
