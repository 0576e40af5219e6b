// Small helpers for building elements and following the pointer.

/** Create an element. Children that are strings stay text, and false or null ones are left out. */
export function element(tag, properties = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "role") node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...children.filter(Boolean));
  return node;
}

/** Create a button that submits no form. */
export function button(text, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, text);
}

/** Set an element's text only if it differs, which keeps a selection in it and spares layout. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

/** Call `move(event, isFirst)` when the pointer goes down on `node`, and as it drags from there. */
export function onDrag(node, move) {
  node.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    event.stopPropagation();
    node.setPointerCapture(event.pointerId);
    move(event, true);
  });
  node.addEventListener("pointermove", (event) => {
    if (node.hasPointerCapture(event.pointerId)) move(event, false);
  });
}

/** Return where a pointer is in an element, as fractions of its width and height. */
export function locate(event, node) {
  const box = node.getBoundingClientRect();
  return [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
}
