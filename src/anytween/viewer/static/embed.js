// Starts the viewers of a static page. Each loads when it comes into view, and plays only there.

import { Viewer } from "./viewer.js";

for (const slot of document.querySelectorAll("[data-viewer]")) {
  const viewer = new Viewer(JSON.parse(slot.textContent));
  slot.replaceChildren(viewer.root);
  let playsInView = !matchMedia("(prefers-reduced-motion: reduce)").matches;
  let isInView = false;
  const observer = new IntersectionObserver((entries) => {
    if (entries.at(-1).isIntersecting === isInView) return;
    isInView = !isInView;
    if (isInView) {
      viewer.load();
      if (playsInView) viewer.clock.play();
    } else {
      playsInView = viewer.clock.isPlaying;
      viewer.clock.pause();
    }
  });
  observer.observe(viewer.stage.root);
}
