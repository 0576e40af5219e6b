// Choosing the short stretch that Preview makes. All other options stay, so it looks as the whole will.

import { StudioError } from "./api.js";
import { parsePlace, readPart, readSpeeds } from "./notation.js";

const PREVIEW_SECONDS = 1.5; // of output
const MIN_FRAMES = 3; // of input
const REPAIR_MARGIN_FRAMES = 6; // on each side of the frames to rebuild

/** Return a job's values with a part that starts at the playhead, or as near as the user's allows. */
export function narrowToPreview(values, clip, playhead) {
  const field = ["start", "end"].find(
    (keyword) => values[keyword]?.trim() && parsePlace(values[keyword], clip) === null,
  );
  if (field)
    throw new StudioError("a preview needs a place such as 90f, 1.5s or 1:02.5", { field });
  const [first, stop] = readPart(values, clip);
  const named = [...(values.frames ?? "").matchAll(/(\d+)(?: ?[-–] ?(\d+))?/g)];
  if (named.length) {
    const [frames, low, high = low] =
      named.find((each) => +(each[2] ?? each[1]) >= playhead) ?? named[0];
    const start = Math.max(first, low - REPAIR_MARGIN_FRAMES);
    const end = Math.min(stop, Number(high) + 1 + REPAIR_MARGIN_FRAMES);
    return { ...values, frames, start: `${start}f`, end: `${end}f` };
  }
  if (stop - first <= MIN_FRAMES) return values;
  const speedAt = readSpeeds(values, clip);
  let start = first <= playhead && playhead < stop ? playhead : first;
  let [end, seconds] = [start, 0];
  while ((seconds < PREVIEW_SECONDS || end - start < MIN_FRAMES) && end - start < stop - first) {
    const frame = end < stop ? end++ : --start;
    seconds += (clip.times[frame + 1] - clip.times[frame]) / speedAt(frame);
  }
  return { ...values, start: `${start}f`, end: `${end}f` };
}
