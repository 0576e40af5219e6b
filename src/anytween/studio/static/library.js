// The list of clips, newest first: every upload and result, and the jobs that are under way.

import { buildProgress, isOver, refill, showProgress } from "./parts.js";
import { button, element } from "./viewer/dom.js";

export class Library {
  constructor(studio) {
    this.studio = studio;
    this.rows = new Map(); // by task number
  }

  draw() {
    const { tasks, draft } = this.studio;
    document.getElementById("library").hidden = tasks.length === 0;
    for (const [number, row] of this.rows) {
      if (tasks.some((task) => task.number === number)) continue;
      row.remove();
      this.rows.delete(number);
    }
    for (const task of tasks) {
      if (!this.rows.has(task.number)) {
        this.rows.set(task.number, element("li"));
        document.getElementById("list").prepend(this.rows.get(task.number));
      }
      const row = this.rows.get(task.number);
      const clips = task.clips.map(({ id, facts }) => [id, facts]);
      refill(row, [isOver(task), clips], () => this.buildRow(task));
      showProgress(row, task);
      for (const link of row.querySelectorAll(".name[value]"))
        link.ariaCurrent = link.value === draft.selected;
    }
  }

  buildRow(task) {
    const { studio } = this;
    const kind = task.is_upload ? "upload" : task.title + (task.is_preview ? " preview" : "");
    const names = task.clips.map(({ id, name }) =>
      button(name, () => studio.select(id), { className: "name", value: id }),
    );
    const facts = task.clips[0]?.facts ?? [];
    const outcome = task.status === "cancelled" ? "Cancelled." : task.error;
    return [
      element(
        "div",
        {},
        ...names,
        element(
          "p",
          { className: "remark" },
          element("b", {}, kind),
          ...new Set([facts[1], facts.at(-1)].map((f) => f && ` · ${f}`)),
        ),
        !isOver(task) && buildProgress(),
        outcome && element("p", { className: task.error ? "error" : "remark" }, outcome),
      ),
      isOver(task) || task.is_upload
        ? button("Remove", () => studio.remove(task), { className: "quiet" })
        : button("Cancel", () => studio.cancel(task)),
    ];
  }
}
