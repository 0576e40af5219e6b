// The timeline: a bar of the lead's frames with their marks, the playhead, and a legend.

import { button, clamp, element, locate, onDrag } from "./dom.js";
import { findNextRun } from "./marks.js";

const SNAP_PIXELS = 6; // a click this near a doubtful frame, a cut or a fault goes to it
// In the order of drawing: the words for one and for several, and the top and height in the bar.
const LANES = {
  made: ["made", "made", 0.36, 0.64],
  held: ["held", "held", 0.36, 0.64],
  doubtful: ["doubtful", "doubtful", 0.36, 0.64],
  fault: ["faulty", "faulty", 0, 0.28],
  cut: ["cut", "cuts", 0, 1],
};

export class Timeline {
  /** `marks` is from `findMarks`. */
  constructor(clock, marks) {
    Object.assign(this, { clock, marks });
    this.canvas = element("canvas");
    this.playhead = element("div", { className: "playhead" });
    const aria = { role: "slider", "aria-label": "Timeline", "aria-valuemin": 0 };
    this.bar = element("div", { className: "timeline", tabIndex: 0, ...aria });
    this.bar.setAttribute("aria-valuemax", clock.count - 1);
    this.bar.append(this.canvas, this.playhead);
    this.legend = element(
      "div",
      { className: "legend" },
      ...Object.keys(LANES).map(this.buildKey, this),
    );
    onDrag(this.bar, (event, isFirst) => clock.seek(this.findFrameAt(event, isFirst)));
    new ResizeObserver(() => this.draw()).observe(this.bar);
  }

  buildKey(kind) {
    const marked = this.marks[kind];
    const text = `${marked.size.toLocaleString("en")} ${LANES[kind][marked.size > 1 ? 1 : 0]}`;
    const next = () => this.clock.seek(findNextRun(marked, this.clock.frame));
    return marked.size > 0 && button(text, next, { className: kind, title: "Go to the next" });
  }

  /** Return the frame under the pointer or, if it `snaps`, a rare mark that is close by. */
  findFrameAt(event, snaps) {
    const { count } = this.clock;
    const frame = clamp(Math.floor(locate(event, this.bar)[0] * count), 0, count - 1);
    const reach = snaps ? Math.floor((SNAP_PIXELS * count) / this.bar.clientWidth) : 0;
    const isMarked = (n) => ["doubtful", "fault", "cut"].some((kind) => this.marks[kind].has(n));
    for (let distance = 0; distance <= reach; distance++) {
      const near = [frame - distance, frame + distance].find(isMarked);
      if (near !== undefined) return near;
    }
    return frame;
  }

  /** Move the playhead to the clock's frame. */
  update() {
    const { frame, count } = this.clock;
    this.playhead.style.left = `${(100 * (frame + 0.5)) / count}%`;
    this.bar.setAttribute("aria-valuenow", frame);
  }

  draw() {
    const { canvas, bar, clock } = this;
    const width = (canvas.width = Math.round(bar.clientWidth * devicePixelRatio));
    const height = (canvas.height = Math.round(bar.clientHeight * devicePixelRatio));
    const [pen, style, step] = [
      canvas.getContext("2d"),
      getComputedStyle(bar),
      width / clock.count,
    ];
    const gap = step > 4 * devicePixelRatio ? 1 : 0; // between frames, where there is room
    const fill = (kind, frames, top, tall) => {
      pen.fillStyle = style.getPropertyValue(`--${kind}`);
      const least = kind in this.marks && kind !== "made" ? 2 * devicePixelRatio : 1;
      for (const frame of frames) {
        const left = Math.round(frame * step);
        const wide = kind === "cut" ? 0 : Math.round((frame + 1) * step) - left - gap;
        pen.fillRect(left, top * height, Math.max(wide, least), tall * height);
      }
    };
    fill("real", Array(clock.count).keys(), ...LANES.made.slice(2));
    for (const [kind, lane] of Object.entries(LANES))
      fill(kind, this.marks[kind], ...lane.slice(2));
  }
}
