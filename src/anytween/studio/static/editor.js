// Editing on the input's timeline: the in and out points, and a speed ramp's keys.
// Both only write the form's fields, and are drawn from them.

import { formatRamp, formatSpeed, parseRamp, readPart, readSpeeds } from "./notation.js";
import { button, clamp, element, locate, onDrag } from "./viewer/dom.js";

const SPEEDS = [
  1 / 32,
  1 / 24,
  1 / 16,
  1 / 12,
  1 / 8,
  1 / 6,
  1 / 4,
  1 / 3,
  1 / 2,
  0.75,
  1,
  1.5,
  2,
  3,
  4,
];
const [TOP_STOPS, BOTTOM_STOPS] = [2.8, -5.8]; // the ramp's height, in doublings of speed
const CURVE_POINTS = 200;
const SVG = "http://www.w3.org/2000/svg";

const toPercent = (fraction) => `${100 * fraction}%`;
const toDepth = (speed) => clamp((TOP_STOPS - Math.log2(speed)) / (TOP_STOPS - BOTTOM_STOPS), 0, 1);

/** Return the index in `SPEEDS` of the one that is nearest to a depth in the ramp. */
function snapSpeed(depth) {
  const distances = SPEEDS.map((speed) => Math.abs(toDepth(speed) - depth));
  return distances.indexOf(Math.min(...distances));
}

/** The in and out points: a handle for each on the timeline, with shade beyond it, and buttons. */
export class PartEditor {
  constructor(viewer, form) {
    Object.assign(this, { form, clock: viewer.clock, clip: viewer.clock.lead.clip });
    const { bar, legend } = viewer.timeline;
    this.shades = ["in", "out"].map((side) => {
      const handle = element("div", { className: "handle", title: `The ${side} point` });
      onDrag(handle, (event) => {
        const edge = Math.round(locate(event, bar)[0] * this.clock.count);
        this.clock.seek(side === "in" ? edge : edge - 1);
        this.mark(side);
      });
      return element("div", { className: `shade ${side}` }, handle);
    });
    this.clear = button("Whole clip", () => form.setValues({ start: "", end: "" }));
    this.tools = element(
      "div",
      { className: "tools" },
      button("Set in", () => this.mark("in"), { title: "Start the part at this frame (I)" }),
      button("Set out", () => this.mark("out"), { title: "End the part with this frame (O)" }),
      this.clear,
    );
    bar.append(...this.shades);
    legend.before(this.tools);
  }

  /** Put the "in" or the "out" point at the playhead. The other one goes if it is in the way. */
  mark(side) {
    const { frame, count } = this.clock;
    const [first, stop] = readPart(this.form.values, this.clip);
    if (side === "in")
      this.form.setValues({ start: frame ? `${frame}f` : "", ...(stop <= frame && { end: "" }) });
    else
      this.form.setValues({
        end: frame + 1 < count ? `${frame + 1}f` : "",
        ...(first > frame && { start: "" }),
      });
  }

  update(isShown) {
    const [[first, stop], { count }] = [readPart(this.form.values, this.clip), this.clock];
    for (const node of [this.tools, ...this.shades]) node.hidden = !isShown;
    this.shades[0].style.width = toPercent(first / count);
    this.shades[1].style.width = toPercent(1 - stop / count);
    this.clear.hidden = first === 0 && stop === count;
  }
}

/** The speed at each frame as a curve. A click adds a key, which can be dragged or deleted. */
export class RampEditor {
  constructor(viewer, form) {
    Object.assign(this, { form, clock: viewer.clock, clip: viewer.clock.lead.clip, handles: [] });
    const svg = document.createElementNS(SVG, "svg");
    svg.setAttribute("viewBox", "0 0 1 1");
    svg.setAttribute("preserveAspectRatio", "none");
    this.curve = svg.appendChild(document.createElementNS(SVG, "polyline"));
    this.hint = element("span", { className: "hint" });
    const levels = [1, 1 / 8].map((speed) => {
      const level = element("span", { className: "level" }, `${formatSpeed(speed)}×`);
      level.style.top = toPercent(toDepth(speed));
      return level;
    });
    const aria = { role: "group", "aria-label": "Speed ramp" };
    this.root = element("div", { className: "ramp", ...aria }, ...levels, svg, this.hint);
    this.root.onclick = (event) => event.target.closest(".key") || this.add(this.findKeyAt(event));
    viewer.timeline.bar.after(this.root);
  }

  get keys() {
    return parseRamp(this.form.values.speed, this.clip);
  }

  set keys(keys) {
    this.form.setValues({
      speed: formatRamp(keys.toSorted((a, b) => a.frame - b.frame)),
      slow: "",
    });
  }

  findKeyAt(event) {
    const [x, y] = locate(event, this.root);
    const { count } = this.clock;
    return { frame: clamp(Math.floor(x * count), 0, count - 1), speed: SPEEDS[snapSpeed(y)] };
  }

  /** Add a key. The first gets one at full speed on each side, since one alone makes no ramp. */
  add(key) {
    const { count } = this.clock;
    const reach = Math.ceil(count / 6);
    const sides = [-reach, reach].map((step) => ({
      frame: clamp(key.frame + step, 0, count - 1),
      speed: 1,
    }));
    const others = this.keys.length ? this.keys : sides;
    this.keys = [...others.filter(({ frame }) => frame !== key.frame), key];
    this.clock.seek(key.frame);
  }

  /** Move a key, but not past its neighbours. */
  move(index, { frame, speed }) {
    const { keys, clock } = this;
    const [low, high] = [
      (keys[index - 1]?.frame ?? -1) + 1,
      (keys[index + 1]?.frame ?? clock.count) - 1,
    ];
    keys[index] = { frame: clamp(frame, low, high), speed };
    this.keys = keys;
    clock.seek(keys[index].frame);
  }

  buildHandle(index) {
    const handle = element("button", { type: "button", className: "key" }, element("span"));
    const remove = () => (this.keys = this.keys.toSpliced(index, 1));
    onDrag(handle, (event, isFirst) => isFirst || this.move(index, this.findKeyAt(event)));
    handle.ondblclick = remove;
    handle.onkeydown = (event) => {
      const { frame, speed } = this.keys[index];
      const along = (step) => this.move(index, { frame: frame + step, speed });
      const up = (step) =>
        this.move(index, { frame, speed: SPEEDS[snapSpeed(toDepth(speed)) + step] ?? speed });
      const action = {
        ArrowLeft: () => along(-1),
        ArrowRight: () => along(1),
        ArrowUp: () => up(1),
        ArrowDown: () => up(-1),
        Delete: remove,
        Backspace: remove,
      }[event.key];
      if (action) event.preventDefault();
      action?.();
    };
    return this.root.appendChild(handle);
  }

  update(isShown) {
    this.root.hidden = !isShown;
    const { keys, handles, clock } = this;
    const speedAt = readSpeeds(this.form.values, this.clip);
    const xs = Array.from({ length: CURVE_POINTS + 1 }, (_, n) => n / CURVE_POINTS);
    this.curve.setAttribute(
      "points",
      xs.map((x) => `${x},${toDepth(speedAt(x * clock.count - 0.5))}`).join(" "),
    );
    this.hint.textContent = keys.length
      ? "Drag a key; a double click removes it"
      : "Click to start a speed ramp";
    while (handles.length > keys.length) handles.pop().remove();
    keys.forEach(({ frame, speed }, index) => {
      const handle = (handles[index] ??= this.buildHandle(index));
      handle.style.left = toPercent(Math.min(1, (frame + 0.5) / clock.count));
      handle.style.top = toPercent(toDepth(speed));
      handle.firstChild.textContent = formatSpeed(speed);
      handle.ariaLabel = `Speed ${formatSpeed(speed)} at frame ${frame}`;
    });
  }
}
