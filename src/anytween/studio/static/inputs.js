// The job's inputs: a slot for each, the uploads on their way, and dropping files on the page.

import { upload } from "./api.js";
import { buildProgress, chooseFiles, refill, showProgress } from "./parts.js";
import { button, element } from "./viewer/dom.js";

export class InputSlots {
  constructor(studio) {
    this.studio = studio;
    this.uploads = [null, null]; // for each slot, the one that is under way
    this.nodes = [0, 1].map((slot) => element("div", { className: "slot", "data-slot": slot }));
    document.getElementById("slots").append(...this.nodes);
    const hasFiles = (event) => event.dataTransfer.types.includes("Files");
    const highlight = (isOn) => document.body.classList.toggle("dropping", isOn);
    addEventListener("dragover", (event) => {
      if (hasFiles(event)) event.preventDefault(); // or the browser would leave the page for the file
      highlight(hasFiles(event));
    });
    addEventListener("dragleave", (event) => event.relatedTarget || highlight(false));
    addEventListener("drop", (event) => {
      highlight(false);
      if (!hasFiles(event)) return;
      event.preventDefault();
      const slot = event.target.closest?.("[data-slot]")?.dataset.slot;
      this.receive([...event.dataTransfer.files], slot && Number(slot));
    });
    addEventListener(
      "beforeunload",
      (event) => this.uploads.some(Boolean) && event.preventDefault(),
    );
  }

  /** Upload files into the slots from `first` on. By default that is the first, or a bridge's empty one. */
  receive(files, first) {
    const { form, draft } = this.studio;
    if (!form.inputCount) form.setJob(Object.keys(form.forms)[0]);
    const isFull = (slot) => draft.inputs[slot] || this.uploads[slot];
    first ??= form.inputCount === 2 && files.length === 1 && isFull(0) && !isFull(1) ? 1 : 0;
    if (files.length > form.inputCount - first) {
      form.showError("This job has no place for that many files. Add one at a time.");
      return;
    }
    files.forEach((file, n) => this.send(file, first + n));
  }

  send(file, slot) {
    const { studio } = this;
    studio.setInput(slot, null);
    const sending = {
      name: file.name,
      stage: "Uploading",
      done: 0,
      total: 1,
      stopper: new AbortController(),
    };
    const onProgress = (done) => {
      sending.done = done;
      studio.draw();
    };
    const finish = async () => {
      const outcome = await upload(file, onProgress, sending.stopper.signal).catch(
        (error) => error,
      );
      if (!(outcome instanceof Error)) await studio.refresh();
      if (this.uploads[slot] !== sending) return;
      this.uploads[slot] = null;
      if (outcome instanceof Error) studio.form.showError(outcome.message);
      else studio.draft.inputs[slot] = studio.draft.selected = outcome;
      studio.draw();
      return outcome;
    };
    this.uploads[slot] = sending;
    sending.finished = finish();
    studio.draft.selected = studio.draft.awaited = null; // an earlier job's result goes to the list
    studio.draw();
  }

  /** Give up a slot's upload, if it has one. */
  abort(slot) {
    this.uploads[slot]?.stopper.abort();
    this.uploads[slot] = null;
  }

  /** Wait until no upload is under way. Throw the error of one that fails. */
  async settle() {
    while (this.uploads.some(Boolean)) {
      const outcome = await this.uploads.find(Boolean).finished;
      if (outcome instanceof Error) throw outcome;
    }
  }

  draw() {
    const { studio } = this;
    const count = studio.form.inputCount;
    this.nodes.forEach((node, slot) => {
      const [sending, clip] = [this.uploads[slot], studio.clips.get(studio.draft.inputs[slot])];
      const title = count === 2 ? ["First clip", "Second clip"][slot] : "Input";
      const choose = () => chooseFiles((files) => this.receive(files, slot));
      node.hidden = slot >= count;
      node.classList.toggle("empty", !clip && !sending);
      refill(node, [title, clip?.id, sending?.name], () => [
        element("span", { className: "title" }, title),
        sending && element("span", { className: "name" }, sending.name, buildProgress()),
        clip &&
          button(clip.name, () => studio.select(clip.id), { className: "name", title: "Show it" }),
        button(clip || sending ? "Change" : "Choose a file", choose, {
          "aria-label": `${title}: choose a file`,
        }),
      ]);
      if (sending) showProgress(node, sending);
    });
  }
}
