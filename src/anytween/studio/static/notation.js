// Reading and writing places and speeds as the form has them, to draw them on the timeline.
// The server has the last word: what cannot be read here is only left undrawn.

import { findNearestFrame } from "./viewer/clock.js";

const UNIT_SECONDS = { ms: 0.001, s: 1, m: 60, min: 60, h: 3600 };

/** Return the frame of a clip at a place such as 90f, 1.5s or 1:02.5, or null. */
export function parsePlace(text = "", clip) {
  const count = clip.times.length - 1;
  const [, number, unit] =
    text
      .trim()
      .toLowerCase()
      .match(/^([\d.:]+) ?([a-z]*)$/) ?? [];
  if (number === undefined) return null;
  const value = number.split(":").reduce((sum, part) => 60 * sum + Number(part), 0);
  if (unit === "f") return Number.isInteger(value) ? Math.min(value, count) : null;
  const isSeconds = !unit && (number.includes(":") || value === 0);
  const time = value * (isSeconds ? 1 : UNIT_SECONDS[unit]) * clip.pace;
  if (Number.isNaN(time)) return null;
  return time >= clip.times[count] ? count : findNearestFrame(clip.times, time);
}

/** Return a factor such as 4, 25% or 1/4 as a positive number, or null. */
export function parseFactor(text = "") {
  const [, above, below = 1, unit] =
    text.trim().match(/^([\d.]+) ?(?:\/ ?(\d+))? ?([x%]?)$/i) ?? [];
  const factor = above / below / (unit === "%" ? 100 : 1);
  return factor > 0 && factor < Infinity ? factor : null;
}

/** Return a ramp's keys, each a `frame` and a `speed`, or none if the text is not a ramp. */
export function parseRamp(text = "", clip) {
  const pairs = text
    .split(/[,;]/)
    .filter((pair) => pair.trim())
    .map((pair) => pair.split("="));
  const keys = pairs.map(([place, speed]) => ({
    frame: parsePlace(place, clip),
    speed: parseFactor(speed),
  }));
  return keys.every(({ frame, speed }) => frame !== null && speed !== null) ? keys : [];
}

export function formatSpeed(speed) {
  const inverse = Math.round(1 / speed);
  const isUnitFraction = inverse > 1 && Math.abs(inverse * speed - 1) < 1e-9;
  return isUnitFraction ? `1/${inverse}` : String(Number(speed.toPrecision(6)));
}

export function formatRamp(keys) {
  return keys.map(({ frame, speed }) => `${frame}f=${formatSpeed(speed)}`).join(",");
}

/** Return a function from a frame to the speed that a retime's values give it. */
export function readSpeeds(values, clip) {
  const keys = parseRamp(values.speed, clip);
  const constant = parseFactor(values.speed) ?? 1 / (parseFactor(values.slow) ?? 1);
  return (frame) => {
    const next = keys.findIndex((key) => key.frame > frame);
    if (next < 1) return keys.at(next)?.speed ?? constant;
    const [from, to] = keys.slice(next - 1);
    const x = (frame - from.frame) / (to.frame - from.frame);
    return from.speed * (to.speed / from.speed) ** (x * x * (3 - 2 * x)); // as in `TimeMap`
  };
}

/** Return the first frame of the part that some values choose, and the first after it. */
export function readPart(values, clip) {
  return [
    parsePlace(values.start, clip) ?? 0,
    parsePlace(values.end, clip) ?? clip.times.length - 1,
  ];
}
