// Pieces that several parts of the page are built from.

import { element, setText } from "./viewer/dom.js";

/**
 * Fill `node` with what `build` returns, but only if `key` has changed since the last time.
 * The page is drawn again at every poll, which must not take the focus or a click from the user.
 */
export function refill(node, key, build) {
  const text = JSON.stringify(key);
  if (node.drawnKey === text) return;
  node.drawnKey = text;
  node.replaceChildren(...build().filter(Boolean));
}

/** Create a progress bar with its label, for `showProgress` to fill in. */
export function buildProgress() {
  return element("span", { className: "progress" }, element("span"), element("progress"));
}

/** Show a stage in the progress bar inside `node`, if it has one. With no total the bar only moves. */
export function showProgress(node, { stage, done, total }) {
  const [label, bar] = node.querySelector(".progress")?.children ?? [];
  if (!bar) return;
  const counts = total > 1 ? `: ${done.toLocaleString("en")} of ${total.toLocaleString("en")}` : "";
  setText(label, stage + counts);
  if (total) bar.value = done / total;
  else bar.removeAttribute("value");
}

export function isOver(task) {
  return !["waiting", "running"].includes(task.status);
}

/** Open the browser's file chooser, and pass on any files that are chosen. */
export function chooseFiles(onChosen) {
  const picker = element("input", { type: "file", onchange: () => onChosen([...picker.files]) });
  picker.click();
}
