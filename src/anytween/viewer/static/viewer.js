// The viewer: a stage, a timeline and their controls, on one clock.

import { Clock, Player } from "./clock.js";
import { button, element, setText } from "./dom.js";
import { findMarks } from "./marks.js";
import { Pane, Stage } from "./stage.js";
import { Timeline } from "./timeline.js";

const MODES = { side: "Side by side", slider: "Slider", alone: "Alone" };
const RATES = { "1×": 1, "½×": 0.5, "¼×": 0.25, "⅛×": 0.125 };

export class Viewer {
  /**
   * Build a viewer, as `root`, paused on its first frame. No video is fetched until `load`.
   *
   * `scene` has a `label`, and the clips of its `inputs` and `results`: see viewer/embed.py.
   * With `hasSound`, a button turns the first result's sound on.
   */
  constructor(scene) {
    const [first] = scene.results;
    const inputs = scene.inputs.map((clip, n) => new Player(clip, first, first.origins[n]));
    const results = scene.results.map((clip) => new Player(clip, first));
    this.players = [...inputs, ...results];
    this.clock = new Clock(results[0], [...inputs, ...results.slice(1)], () => this.update());
    this.panes = [inputs, ...results.map((player) => [player])]
      .filter((players) => players.length)
      .map((players) => new Pane(players));
    this.panes[0].root.classList.toggle("input", inputs.length > 0);
    this.zoomButton = button("", () => this.stage.zoomBy(0), { title: "Fit the picture (0)" });
    const showZoom = (scale) => setText(this.zoomButton, `${Math.round(100 * scale)}%`);
    this.stage = new Stage(this.panes, first.size, showZoom);
    this.timeline = new Timeline(this.clock, findMarks(results[0], inputs));
    const aria = { role: "group", "aria-label": scene.label };
    this.root = element("div", { className: "viewer", tabIndex: 0, ...aria });
    this.root.append(
      this.stage.root,
      this.timeline.bar,
      this.buildControls(scene),
      this.timeline.legend,
    );
    this.root.onkeydown = (event) => this.handleKey(event);
    for (const { video } of this.players) video.onerror = () => this.update();
    this.setMode("side");
  }

  buildControls(scene) {
    const { clock, stage, panes } = this;
    const named = (label, key) => ({ "aria-label": label, title: `${label} (${key})` });
    const group = (...children) => element("div", { className: "group" }, ...children);
    const choose = (label, names, onchange) =>
      element(
        "select",
        { "aria-label": label, title: label, onchange },
        ...names.map((n) => new Option(n)),
      );
    this.playButton = button("", () => this.toggle(), { className: "play", title: "Space" });
    this.position = element("span", { className: "position" });
    const rate = choose(
      "Playback speed",
      Object.keys(RATES),
      () => (clock.rate = RATES[rate.value]),
    );
    const sound = button("Sound", () => {
      clock.lead.video.muted = !clock.lead.video.muted;
      sound.ariaPressed = !clock.lead.video.muted;
    });
    sound.ariaPressed = false;
    this.modeButtons = Object.entries(MODES).map(([mode, name]) =>
      button(name, () => this.setMode(mode), { value: mode, title: "C changes the comparison" }),
    );
    const titles = panes.map(({ title }) => title);
    this.choices = ["Compare", "Show"].map((label) =>
      choose(label, titles, () => this.setMode(stage.mode)),
    );
    this.choices[1].selectedIndex = Math.min(1, panes.length - 1);
    return element(
      "div",
      { className: "controls" },
      group(
        button("‹", () => this.step(-1), named("Previous frame", "←")),
        this.playButton,
        button("›", () => this.step(1), named("Next frame", "→")),
      ),
      rate,
      scene.hasSound && sound,
      this.position,
      ...this.choices,
      panes.length > 1 && group(...this.modeButtons),
      group(
        button("−", () => stage.zoomBy(1 / 2), named("Zoom out", "-")),
        this.zoomButton,
        button("+", () => stage.zoomBy(2), named("Zoom in", "+")),
      ),
    );
  }

  /** Start to load the videos, or load again any that failed. */
  load() {
    for (const player of this.players) player.load();
    if (!this.clock.isPlaying) this.clock.pause();
  }

  /** Stop, let go of the videos, and leave the page. */
  remove() {
    this.clock.pause();
    for (const { video } of this.players) {
      video.removeAttribute("src");
      video.load();
    }
    this.root.remove();
  }

  toggle() {
    if (this.clock.isPlaying) this.clock.pause();
    else this.clock.play();
  }

  /** Pause some frames on, going round at the ends, so that a loop's seam can be stepped over. */
  step(frames) {
    const { frame, count } = this.clock;
    this.clock.seek((((frame + frames) % count) + count) % count);
  }

  setMode(wanted) {
    const mode = this.panes.length > 1 ? wanted : "side";
    const [left, right] = this.choices.map(({ selectedIndex }) => this.panes[selectedIndex]);
    this.stage.show(mode, { side: this.panes, slider: [left, right], alone: [right] }[mode]);
    for (const each of this.modeButtons) each.ariaPressed = each.value === mode;
    this.choices[0].hidden = this.panes.length < 3 || mode !== "slider";
    this.choices[1].hidden = this.panes.length < 3 || mode === "side";
    this.update();
  }

  /** Act on a key that is the viewer's, unless the focused control has its own use for it. */
  handleKey(event) {
    const { key, target } = event;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.matches("input, select") || (key === " " && target.matches("button, summary")))
      return;
    const [{ clock, stage }, modes, stride] = [this, Object.keys(MODES), event.shiftKey ? 10 : 1];
    const action = {
      " ": () => this.toggle(),
      ArrowLeft: () => this.step(-stride),
      ArrowRight: () => this.step(stride),
      Home: () => clock.seek(0),
      End: () => clock.seek(clock.count - 1),
      "+": () => stage.zoomBy(2),
      "=": () => stage.zoomBy(2),
      "-": () => stage.zoomBy(1 / 2),
      0: () => stage.zoomBy(0),
      c: () => this.setMode(modes[(modes.indexOf(stage.mode) + 1) % modes.length]),
    }[key.length === 1 ? key.toLowerCase() : key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  update() {
    const { frame, count, isPlaying, lead } = this.clock;
    for (const pane of this.panes) pane.update(frame);
    this.timeline.update();
    setText(this.playButton, isPlaying ? "Pause" : "Play");
    setText(this.position, `${frame} / ${count - 1} · ${lead.clip.times[frame].toFixed(2)} s`);
  }
}
