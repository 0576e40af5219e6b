// The stage: a pane for each clip, side by side or under a slider, all zoomed alike.

import { clamp, element, locate, onDrag, setText } from "./dom.js";

const MAX_ZOOM = 32;
const MIN_PANE_PIXELS = 250; // wide; with less room, panes go one above the other
const GAP_PIXELS = 2;

/** One picture on the stage. Several players take turns in it, as the two inputs of a bridge do. */
export class Pane {
  constructor(players) {
    this.players = players;
    this.starts = players.map(({ targets }) => targets.findIndex((time) => time !== null));
    this.title = players[0].clip.title;
    this.picture = element("div", { className: "picture" }, ...players.map(({ video }) => video));
    this.name = element("b");
    this.detail = element("span");
    const caption = element("div", { className: "caption" }, this.name, this.detail);
    this.root = element("div", { className: "pane" }, this.picture, caption);
  }

  /** Show the player that has a picture for one of the lead's frames, and say what that is. */
  update(leadFrame) {
    const player = this.players.findLast((_, n) => this.starts[n] <= leadFrame) ?? this.players[0];
    for (const each of this.players) each.video.hidden = each !== player;
    const [frame, { title, kinds, confidence, doubtful }] = [
      player.frames[leadFrame],
      player.clip,
    ];
    const isInput = this.root.classList.contains("input");
    let kind = isInput ? "" : (kinds[frame] ?? "");
    let words = [`frame ${frame}`, kind];
    if (kind && confidence[frame] != null) words.push(`confidence ${confidence[frame].toFixed(2)}`);
    if (kind && doubtful.includes(frame)) kind = "doubtful";
    if (player.targets[leadFrame] === null) [kind, words] = ["absent", ["has no frame here"]];
    if (player.video.error) [kind, words] = ["absent", ["could not be loaded"]];
    this.root.dataset.kind = kind;
    setText(this.name, title);
    setText(this.detail, words.filter(Boolean).join(" · "));
  }
}

export class Stage {
  /** `size` is that of the lead's frames. `onZoom` hears of every change of zoom. */
  constructor(panes, size, onZoom) {
    Object.assign(this, { panes, size, onZoom, shown: panes, mode: "side", zoom: 1, split: 0.5 });
    this.corner = [0, 0]; // of what is in view, as fractions of the picture
    const aria = { role: "slider", "aria-label": "Divider", "aria-valuemin": 0 };
    this.divider = element("div", { className: "divider", tabIndex: 0, ...aria });
    this.grid = element(
      "div",
      { className: "panes" },
      ...panes.map(({ root }) => root),
      this.divider,
    );
    this.root = element("div", { className: "stage" }, this.grid);
    this.grid.style.setProperty("--aspect", size[0] / size[1]);
    onDrag(this.divider, (event) => this.setSplit(locate(event, this.grid)[0]));
    this.divider.onkeydown = (event) => {
      const step = { ArrowLeft: -0.05, ArrowRight: 0.05 }[event.key];
      if (!step) return;
      event.preventDefault();
      this.setSplit(this.split + step);
    };
    for (const { root } of panes) this.connectPointer(root);
    new ResizeObserver(() => requestAnimationFrame(() => this.layOut())).observe(this.root);
    this.setSplit(this.split);
  }

  connectPointer(pane) {
    let last;
    onDrag(pane, (event, isFirst) => {
      const place = locate(event, pane);
      if (this.zoom === 1 && this.mode === "slider") this.setSplit(place[0]);
      if (!isFirst)
        this.setView(
          this.zoom,
          this.corner.map((c, n) => c + (last[n] - place[n]) / this.zoom),
        );
      last = place;
    });
    pane.ondblclick = (event) => this.zoomBy(this.zoom > 1 ? 0 : 4, locate(event, pane));
    const onWheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // a pinch on a touchpad sets ctrlKey too
      event.preventDefault();
      this.zoomBy(2 ** (-clamp(event.deltaY, -25, 25) / 50), locate(event, pane));
    };
    pane.addEventListener("wheel", onWheel, { passive: false });
  }

  /** Show some panes: "side" by side, one "alone", or two under a "slider", the left one first. */
  show(mode, panes) {
    Object.assign(this, { mode, shown: panes });
    this.grid.dataset.mode = mode;
    for (const pane of this.panes) {
      pane.root.hidden = !panes.includes(pane);
      pane.root.classList.toggle("right", mode === "slider" && pane === panes[1]);
      for (const player of pane.players) player.isShown = panes.includes(pane);
    }
    this.layOut();
  }

  /** Fit the panes in the stage, in the fewest rows that leave them large enough to judge. */
  layOut() {
    if (!this.root.isConnected) return;
    const [count, aspect] = [
      this.mode === "side" ? this.shown.length : 1,
      this.size[0] / this.size[1],
    ];
    const width = this.root.clientWidth;
    const height = parseFloat(getComputedStyle(this.root).maxHeight);
    const fit = (columns) => {
      const rows = Math.ceil(count / columns);
      const across = (width - GAP_PIXELS * (columns - 1)) / columns;
      const side = Math.min(across, ((height - GAP_PIXELS * (rows - 1)) / rows) * aspect);
      return { columns, rows, side };
    };
    const fits = Array.from({ length: count }, (_, n) => fit(n + 1));
    const enough = Math.min(MIN_PANE_PIXELS, Math.max(...fits.map(({ side }) => side)));
    const [{ columns, side }] = fits
      .filter((each) => each.side >= enough)
      .sort((a, b) => a.rows - b.rows);
    this.grid.style.gridTemplateColumns = `repeat(${columns}, ${Math.floor(side)}px)`;
    this.paneWidth = side;
    this.setView(this.zoom, this.corner);
  }

  setSplit(split) {
    this.split = clamp(split, 0, 1);
    this.grid.style.setProperty("--split", `${100 * this.split}%`);
    this.divider.setAttribute("aria-valuenow", Math.round(100 * this.split));
  }

  /** Multiply the zoom, about a place in the pane that stays where it is. 0 fits the picture. */
  zoomBy(factor, place = [0.5, 0.5]) {
    const zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    this.setView(
      zoom,
      this.corner.map((c, n) => c + place[n] / this.zoom - place[n] / zoom),
    );
  }

  setView(zoom, corner) {
    this.zoom = zoom;
    this.corner = corner.map((c) => clamp(c, 0, 1 - 1 / zoom));
    const [x, y] = this.corner.map((c) => -100 * c);
    for (const { picture } of this.panes)
      picture.style.transform = `scale(${zoom}) translate(${x}%, ${y}%)`;
    const scale = (zoom * this.paneWidth) / this.size[0];
    this.grid.classList.toggle("zoomed", zoom > 1);
    this.grid.classList.toggle("pixelated", scale >= 3);
    this.onZoom(scale);
  }
}
