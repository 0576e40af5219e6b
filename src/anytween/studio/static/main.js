// The studio's page. The server holds all the work, and the page polls it and draws what it has.
// The page's own state is the draft: the form, the inputs and the selection, kept over a reload.

import { call } from "./api.js";
import { JobForm } from "./form.js";
import { InputSlots } from "./inputs.js";
import { Library } from "./library.js";
import { buildProgress, isOver, refill, showProgress } from "./parts.js";
import { narrowToPreview } from "./preview.js";
import { Review } from "./review.js";
import { button, element, setText } from "./viewer/dom.js";

const [BUSY_POLL_MS, IDLE_POLL_MS] = [250, 1000];
const PREVIEWED_JOBS = ["retime", "repair"]; // in the others, a shorter part gives other frames
const SMALL_GIF = { fps: 12, width: 480 };
const DRAFT_KEY = `draft:${location.pathname}`; // with the token, so that another run starts afresh
const $ = (id) => document.getElementById(id);

class Studio {
  constructor(forms, tasks) {
    this.setTasks(tasks);
    this.draft = JSON.parse(sessionStorage.getItem(DRAFT_KEY)) ?? this.startDraft();
    this.polls = { sent: 0, drawn: 0 };
    this.isStarting = false;
    this.form = new JobForm(forms, this.draft, () => this.draw());
    this.slots = new InputSlots(this);
    this.review = new Review(this);
    this.library = new Library(this);
    $("form").onsubmit = (event) => {
      event.preventDefault();
      this.run(false);
    };
    $("preview").onclick = () => this.run(true);
    this.draw();
    this.poll();
  }

  /** Return a draft for a new tab, which takes up the latest work. `awaited` is a job's number. */
  startDraft() {
    const last = this.tasks.at(-1);
    const selected = [...this.clips.keys()].at(-1) ?? null;
    const inputs = last?.is_upload ? [selected] : [...(last?.inputs ?? [])];
    const awaited = last && !last.is_upload && !isOver(last) ? last.number : null;
    return { job: null, values: {}, inputs, selected, awaited };
  }

  setTasks(tasks) {
    this.tasks = tasks;
    this.clips = new Map(
      tasks.flatMap((task) => task.clips.map((clip) => [clip.id, { ...clip, task }])),
    );
  }

  async poll() {
    await this.refresh();
    setTimeout(() => this.poll(), this.tasks.every(isOver) ? IDLE_POLL_MS : BUSY_POLL_MS);
  }

  /** Fetch the tasks and draw them, or say that the server cannot be reached. */
  async refresh() {
    const [number, banner] = [++this.polls.sent, $("connection")];
    const answer = await call("GET", "tasks").catch((error) => error);
    if (number < this.polls.drawn) return; // a later answer has overtaken it
    this.polls.drawn = number;
    if (answer instanceof Error) {
      const restarted = "The studio has been started again. Open the address that it printed.";
      setText(
        banner,
        answer.status === 403 ? restarted : "Reconnecting… Jobs go on while the studio runs.",
      );
      banner.hidden = false;
      return;
    }
    this.review.viewer?.load(); // a video may have failed in an outage that no poll met
    banner.hidden = true;
    this.setTasks(answer);
    this.followAwaited();
    this.draw();
  }

  /** Show the result of the job that this page started, or its error, once there is one. */
  followAwaited() {
    const { draft, form } = this;
    const task = this.tasks.find(({ number }) => number === draft.awaited);
    if (!task || !(isOver(task) || task.clips[0]?.is_viewable)) return;
    draft.awaited = null;
    if (task.clips.length) {
      draft.selected = task.clips[0].id;
      $("review").scrollIntoView({ block: "nearest" });
    } else if (task.error) form.showError(task.error, task.title === form.job ? task.field : "");
  }

  draw() {
    sessionStorage.setItem(DRAFT_KEY, JSON.stringify(this.draft));
    $("preview").hidden = !PREVIEWED_JOBS.includes(this.form.job);
    for (const part of [this.slots, this.review, this.library]) part.draw();
    const job = this.tasks.find(
      (task) => !task.is_upload && !isOver(task) && !task.clips[0]?.is_viewable,
    );
    const waiting = this.isStarting && this.slots.uploads.some(Boolean);
    refill($("status"), [job?.number, job?.warnings, waiting], () => [
      ...(job?.warnings ?? []).map((warning) => element("p", { className: "note" }, warning)),
      waiting && element("p", { className: "remark" }, "The job starts when the upload is done."),
      job && buildProgress(),
      job && button("Cancel", () => this.cancel(job)),
    ]);
    if (job) showProgress($("status"), job);
  }

  select(id) {
    this.draft.selected = id;
    this.draw();
    $("screen").scrollIntoView({ block: "nearest" });
  }

  /** Put a clip, or null, in a slot. What was typed for another first input does not carry over. */
  setInput(slot, id) {
    if (slot === 0 && (this.draft.inputs[0] || this.slots.uploads[0])) this.form.reset();
    this.form.clearError();
    this.slots.abort(slot);
    this.draft.inputs[slot] = id;
  }

  useAsInput(slot, id) {
    if (!this.form.inputCount) this.form.setJob(Object.keys(this.form.forms)[0]);
    this.setInput(slot, id);
    this.draw();
  }

  /** Fill the form in for a GIF of a result, at a low rate and size that the user may then change. */
  prepareGif(clip) {
    const { size, times } = this.review.viewerClips.get(clip.id) ?? { size: [0], times: [0, 1] };
    // With a whole divisor it only leaves frames out, and makes none.
    const divisor = Math.round((times.length - 1) / times.at(-1) / SMALL_GIF.fps);
    this.setInput(0, clip.id);
    this.form.setJob("retime");
    this.form.setValues({
      fps: divisor > 1 ? `1/${divisor}x` : "1x",
      size: size[0] > SMALL_GIF.width ? String(SMALL_GIF.width) : "",
      looping: clip.task.title === "loop",
      suffix: ".gif",
    });
    $("field-fps").focus();
  }

  /** Start the form's job, once its inputs have been uploaded. */
  async run(isPreview) {
    if (this.isStarting) return;
    this.isStarting = true;
    this.form.clearError();
    this.draw();
    await this.attempt(async () => {
      await this.slots.settle();
      const { job, inputCount } = this.form;
      const inputs = this.draft.inputs.slice(0, inputCount).filter((id) => this.clips.has(id));
      if (inputs.length < inputCount)
        throw new Error(`drop in ${inputCount > 1 ? "two clips" : "a clip"} first`);
      const values = isPreview
        ? await this.choosePreview(this.clips.get(inputs[0]))
        : this.form.values;
      this.draft.awaited = (
        await call("POST", "jobs", { job, inputs, values, is_preview: isPreview })
      ).number;
    });
    this.isStarting = false;
    this.draw();
  }

  async choosePreview(clip) {
    if (!clip.is_viewable)
      throw new Error(clip.task.error || "a preview can start once the clip is shown");
    const viewerClip = await this.review.fetchViewerClip(clip);
    return narrowToPreview(this.form.values, viewerClip, this.review.findPlayhead(clip.id));
  }

  cancel(task) {
    return this.attempt(() => call("POST", `tasks/${task.number}/cancel`));
  }

  async remove(task) {
    const unsaved = task.is_upload || task.is_preview ? [] : task.clips.filter((c) => !c.saved_as);
    if (unsaved.length && !confirm(`Delete ${unsaved.map(({ name }) => name).join(", ")}?`)) return;
    await this.attempt(async () => {
      await call("DELETE", `tasks/${task.number}`);
      const isGone = (id) => task.clips.some((clip) => clip.id === id);
      this.draft.inputs.forEach((id, slot) => isGone(id) && this.setInput(slot, null));
      if (isGone(this.draft.selected)) this.draft.selected = this.draft.inputs[0];
    });
  }

  /** Do something that changes the server's tasks, and show what came of it, or its error. */
  async attempt(action) {
    try {
      await action();
    } catch (error) {
      this.form.showError(error.message, error.field);
    }
    await this.refresh();
  }
}

async function start() {
  const answers = await Promise.all([call("GET", "forms"), call("GET", "tasks")]).catch(() => null);
  if (answers) new Studio(...answers);
  else setTimeout(start, IDLE_POLL_MS);
}

start();
