// The job's form. Each job has values of its own, so nothing typed for one reaches another.

import { element, setText } from "./viewer/dom.js";

const $ = (id) => document.getElementById(id);

export class JobForm {
  /** `forms` is the server's. `draft` has the `job` and the `values` by job, and is kept current. */
  constructor(forms, draft, onChange) {
    Object.assign(this, { forms, draft, onChange });
    draft.job ??= Object.keys(forms)[0];
    for (const name of Object.keys(forms)) {
      const radio = element("input", { type: "radio", name: "job", value: name });
      radio.onchange = () => this.setJob(name);
      $("jobs").append(element("label", {}, radio, name));
    }
    // Browsers submit on Enter from a text box, but not from every other control.
    $("form").onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing || !event.target.matches("input, select"))
        return;
      event.preventDefault();
      $("form").requestSubmit();
    };
    this.build();
  }

  get job() {
    return this.draft.job;
  }

  get values() {
    return (this.draft.values[this.job] ??= {});
  }

  get inputCount() {
    return this.forms[this.job].inputs;
  }

  has(keyword) {
    return this.controls.has(keyword);
  }

  setJob(job) {
    this.draft.job = job;
    this.build();
    this.onChange();
  }

  setValues(changes) {
    Object.assign(this.values, changes);
    this.clearError();
    this.fill();
    this.onChange();
  }

  /** Empty every job's fields. */
  reset() {
    this.draft.values = {};
    this.build();
  }

  build() {
    const { summary, fields } = this.forms[this.job];
    this.clearError();
    this.controls = new Map();
    $("form").elements.job.value = this.job;
    setText($("summary"), summary);
    const buildSection = (name) =>
      fields.filter(({ section }) => section === name).map(this.buildField, this);
    const groups = ["part", "job", "main"].map((name) =>
      element("div", { className: name }, ...buildSection(name)),
    );
    $("fields").replaceChildren(...groups);
    $("more-fields").replaceChildren(element("div", {}, ...buildSection("more")));
    this.fill();
    $("more").open = $("folded").textContent !== "";
  }

  buildField(field) {
    const { keyword, kind, choices, placeholder } = field;
    const [id, options] = [`field-${keyword}`, choices.map((choice) => new Option(choice))];
    let control = element("input", { id, placeholder, spellcheck: false, autocapitalize: "off" });
    if (kind === "choice") control = element("select", { id }, ...options);
    if (kind === "switch") control = element("input", { id, type: "checkbox" });
    const list =
      kind === "text" &&
      choices.length > 0 &&
      element("datalist", { id: `${id}-list` }, ...options);
    if (list) control.setAttribute("list", list.id);
    control.oninput = () => {
      const isBlank = kind === "choice" && control.selectedIndex === 0;
      this.setValues({
        [keyword]: kind === "switch" ? control.checked : isBlank ? "" : control.value,
      });
    };
    this.controls.set(keyword, { field, control });
    const label = element("label", { htmlFor: id }, field.label);
    return element(
      "div",
      { className: `field ${kind} ${keyword}`, title: field.help },
      label,
      control,
      list,
    );
  }

  /** Show the values in their controls, and those under "More options" beside its name too. */
  fill() {
    const folded = [];
    for (const [keyword, { field, control }] of this.controls) {
      const value = this.values[keyword];
      const text = value || (field.kind === "choice" ? field.choices[0] : "");
      if (field.kind === "switch") control.checked = Boolean(value);
      else if (control.value !== text) control.value = text;
      if (value && field.section === "more")
        folded.push(value === true ? field.label : `${field.label} ${value}`);
    }
    setText($("folded"), folded.join(", "));
  }

  /** Show an error under the field that it is about, or else above Run. */
  showError(message, keyword) {
    this.clearError();
    const { field, control } = this.controls.get(keyword) ?? {};
    const error = control
      ? element("p", { id: "field-error", className: "error", role: "alert" })
      : $("error");
    error.textContent = message;
    error.hidden = false;
    if (!control) return;
    if (field.section === "more") $("more").open = true;
    const top = control.parentElement.offsetTop;
    [...control.parentElement.parentElement.children]
      .findLast((each) => each.offsetTop <= top)
      .after(error);
    control.ariaInvalid = true;
    control.setAttribute("aria-describedby", error.id);
    control.focus();
    error.scrollIntoView({ block: "nearest" });
  }

  clearError() {
    $("error").hidden = true;
    $("field-error")?.remove();
    for (const { control } of this.controls?.values() ?? []) control.ariaInvalid = null;
  }
}
