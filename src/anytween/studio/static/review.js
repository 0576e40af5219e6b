// The selected clip: its viewer, and under that its facts, notes, download and command.

import { call } from "./api.js";
import { PartEditor, RampEditor } from "./editor.js";
import { buildProgress, chooseFiles, isOver, refill, showProgress } from "./parts.js";
import { button, element } from "./viewer/dom.js";
import { Viewer } from "./viewer/viewer.js";

const MAX_SAMPLES_SHOWN = 3;
const screen = document.getElementById("screen");
const details = document.getElementById("details");

export class Review {
  constructor(studio) {
    this.studio = studio;
    this.viewer = null;
    this.shown = null; // the id of the viewer's clip
    this.wanted = null; // what the viewer is, or is about to be, built from
    this.viewerClips = new Map(); // by id: the latest of each clip that has been shown
    addEventListener("keydown", (event) => this.handleKey(event));
  }

  /** The viewer's keys work anywhere on the page, except in a field. */
  handleKey(event) {
    if (!this.viewer || event.target.matches("input, select") || event.ctrlKey || event.metaKey)
      return;
    const side = { i: "in", o: "out" }[event.key.toLowerCase()];
    if (side && !this.partEditor.tools.hidden) this.partEditor.mark(side);
    else this.viewer.handleKey(event);
  }

  async fetchViewerClip(clip, title) {
    const viewerClip = await call("GET", `clips/${clip.id}/frames`);
    this.viewerClips.set(clip.id, viewerClip);
    return { ...viewerClip, title, url: `clips/${clip.id}/preview` };
  }

  /** Return the frame of a clip that is on the screen, as the result or as its input; or else 0. */
  findPlayhead(id) {
    const player = this.viewer?.players.find(({ clip }) => clip.url === `clips/${id}/preview`);
    return player?.frames[this.viewer.clock.frame] ?? 0;
  }

  draw() {
    const { clips, draft, form } = this.studio;
    const clip = clips.get(draft.selected);
    if (clip?.is_viewable) this.showViewer(clip);
    else this.showPlaceholder(clip);
    const isEdited = this.shown === draft.inputs[0];
    this.partEditor?.update(isEdited && form.has("start"));
    this.rampEditor?.update(isEdited && form.has("speed"));
    const key = [clip && { ...clip, task: clip.task.warnings }, draft.inputs, form.inputCount];
    refill(details, key, () => (clip ? this.buildDetails(clip) : []));
  }

  async showViewer(clip) {
    const { task } = clip;
    const samples = task.clips.map(({ id }) => this.studio.clips.get(id));
    const first = samples.indexOf(clip);
    const results = [...samples.slice(first), ...samples.slice(0, first)].slice(
      0,
      MAX_SAMPLES_SHOWN,
    );
    const sources = task.inputs.map((id) => this.studio.clips.get(id));
    const inputs = sources.every((source) => source?.is_viewable) ? sources : [];
    const wanted = JSON.stringify([
      clip.id,
      (inputs.length ? inputs : [clip]).map((each) => [each.id, each.is_inspected]),
    ]);
    if (wanted === this.wanted) return;
    this.wanted = wanted;
    const nameInput = (n) => (inputs.length > 1 ? ["First clip", "Second clip"][n] : "Original");
    const name = (each) =>
      samples.length > 1
        ? `Sample ${samples.indexOf(each) + 1}`
        : task.is_upload
          ? "Original"
          : "Result";
    const fetched = await Promise.all([
      Promise.all(inputs.map((each, n) => this.fetchViewerClip(each, nameInput(n)))),
      Promise.all(results.map((each) => this.fetchViewerClip(each, name(each)))),
    ]).catch(() => null);
    if (wanted !== this.wanted) return;
    if (!fetched)
      this.wanted = null; // so that the next poll tries again
    else
      this.replaceViewer(clip, {
        label: clip.name,
        inputs: fetched[0],
        results: fetched[1],
        hasSound: clip.has_sound,
      });
  }

  /** Show a new viewer. One of the same clip goes on where the old one was. */
  replaceViewer(clip, scene) {
    const old = this.shown === clip.id ? this.viewer.clock : null;
    const plays =
      old?.isPlaying ??
      (!clip.task.is_upload && !matchMedia("(prefers-reduced-motion: reduce)").matches);
    const [frame, mode] = [this.findPlayhead(clip.id), this.viewer?.stage.mode ?? "side"];
    this.viewer?.remove();
    const viewer = (this.viewer = new Viewer(scene));
    this.shown = clip.id;
    this.rampEditor = new RampEditor(viewer, this.studio.form);
    this.partEditor = new PartEditor(viewer, this.studio.form);
    refill(screen, this.wanted, () => []);
    screen.append(viewer.root);
    viewer.setMode(mode);
    viewer.load();
    viewer.clock.seek(frame);
    if (plays) viewer.clock.play();
    this.draw();
  }

  /** In place of a viewer, invite a file, or say how far its upload or its preview has got. */
  showPlaceholder(clip) {
    const { slots, form } = this.studio;
    this.viewer?.remove();
    this.viewer = this.shown = this.wanted = this.partEditor = this.rampEditor = null;
    const work = clip ? !isOver(clip.task) && clip.task : slots.uploads.find(Boolean);
    const buildContent = () => {
      if (work) return [buildProgress()];
      if (clip)
        return [
          element(
            "p",
            { className: "error" },
            clip.task.error || "Cancelled before it could be shown.",
          ),
        ];
      if (!form.inputCount)
        return [element("h2", {}, "This job needs no clip"), element("p", {}, "Press Run.")];
      return [
        element("h2", {}, "Drop a clip anywhere"),
        element(
          "p",
          {},
          "A video, a GIF, a still, or a TIFF or .npy stack. It stays on this machine.",
        ),
        button("Choose a file", () => chooseFiles((files) => slots.receive(files)), {
          className: "primary",
        }),
      ];
    };
    const key = [clip?.id, Boolean(work), form.inputCount > 0];
    refill(screen, key, () => [element("div", { className: "placeholder" }, ...buildContent())]);
    if (work) showProgress(screen, work);
  }

  buildDetails(clip) {
    const { studio } = this;
    const { task, id } = clip;
    const offer = (slot, text) =>
      studio.draft.inputs[slot] !== id && button(text, () => studio.useAsInput(slot, id));
    const [source] = task.inputs;
    const download = {
      className: "button primary",
      href: `clips/${id}/download`,
      download: clip.name,
    };
    const actions = [
      !task.is_upload && element("a", download, "Download"),
      offer(0, studio.form.inputCount === 2 ? "Use as first clip" : "Use as input"),
      studio.form.inputCount === 2 && offer(1, "Use as second clip"),
      !task.is_upload &&
        button("Small GIF…", () => studio.prepareGif(clip), {
          title: "Set up a job that lowers its rate and size",
        }),
      source && button("Show its input", () => studio.select(source)),
    ];
    const facts = [task.is_preview && "preview", ...clip.facts].filter(Boolean);
    return [
      element(
        "div",
        { className: "heading" },
        element("h2", {}, clip.name),
        element("div", { className: "buttons" }, ...actions),
      ),
      element("ul", { className: "facts" }, ...facts.map((fact) => element("li", {}, fact))),
      ...[...task.warnings, ...clip.notes].map((note) => element("p", { className: "note" }, note)),
      clip.remark && element("p", { className: "remark" }, clip.remark),
      clip.saved_as && element("p", { className: "remark" }, `Saved as ${clip.saved_as}`),
      clip.command && buildCommand(clip),
    ];
  }
}

function buildCommand({ command, command_notes: notes }) {
  const code = element("code", { id: "command" }, command);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(code); // so that it can be copied by hand if this is refused
    await navigator.clipboard.writeText(command);
    copy.textContent = "Copied";
  });
  const title = element("h3", {}, "The same from a terminal, in the folder of your files");
  const remarks = notes.map((note) => element("p", { className: "note" }, note));
  return element(
    "div",
    { className: "command" },
    title,
    element("div", {}, code, copy),
    ...remarks,
  );
}
