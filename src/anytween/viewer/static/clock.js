// One clock for several videos. The lead plays by itself, and the others are steered after it.

import { clamp, element } from "./dom.js";

const MIN_RATE = 1 / 16; // the playback rates that browsers take
const MAX_RATE = 16;
const STEERING_GAIN = 4; // a follower closes its lag at this many times the lag a second
const MAX_LAG_SECONDS = 0.15; // of the lead's time; a follower that is further off seeks
const MAX_WAIT_MS = 80; // for a video that is seeking, before the others stop for it
const ROUNDING_SECONDS = 1e-5;

/** Return the frame that is shown at a time, given each frame's start and then the end. */
export function findFrame(times, time) {
  let [low, high] = [0, times.length - 2];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (times[middle] <= time + ROUNDING_SECONDS) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** Return the frame that starts nearest to a time. */
export function findNearestFrame(times, time) {
  const frame = findFrame(times, time);
  const isLater = frame < times.length - 2 && 2 * time > times[frame] + times[frame + 1];
  return isLater ? frame + 1 : frame;
}

/** A clip's <video>, and which of its frames goes with each of the lead's. */
export class Player {
  /** `origins` is the clip's time at each of the lead's frames, or null where it has none. */
  constructor(clip, lead, origins = null) {
    this.clip = clip;
    this.video = element("video", {
      muted: true,
      playsInline: true,
      preload: "auto",
      tabIndex: -1,
    });
    this.video.disablePictureInPicture = true;
    this.isShown = true;
    this.busySince = null;
    const end = clip.times.at(-1) - ROUNDING_SECONDS;
    this.targets = lead.times.slice(0, -1).map((time, n) => {
      if (!origins) return Math.min(time, end);
      const target = origins[n] === null ? null : origins[n] * clip.pace;
      if (target === null || (target >= end && lead.kinds[n] === "made")) return null;
      return Math.min(target, end);
    });
    // A real frame may have been moved a little, to lie on the result's grid.
    const find = (n) => (lead.kinds[n] === "real" ? findNearestFrame : findFrame);
    let held = findFrame(clip.times, this.targets.find((target) => target !== null) ?? 0);
    this.frames = this.targets.map((target, n) => {
      if (target !== null) held = find(n)(clip.times, target);
      return held;
    });
  }

  /** Start to load the video, or load it again after a failure. */
  load() {
    if (!this.video.src || this.video.error) this.video.src = this.clip.url;
  }

  /** Stop on the frame that goes with one of the lead's. */
  show(leadFrame) {
    const [frame, { times }] = [this.frames[leadFrame], this.clip];
    const middle = (times[frame] + times[frame + 1]) / 2;
    this.video.pause();
    if (Math.abs(this.video.currentTime - middle) > ROUNDING_SECONDS)
      this.video.currentTime = middle;
  }

  /** Keep up with a lead that is at `time` in its `frame`, and plays at `rate`. */
  follow(frame, time, leadTimes, rate) {
    const { video, targets, clip } = this;
    if (video.seeking) return;
    const from = targets[frame + 1] == null && frame > 0 ? frame - 1 : frame;
    const isMoving = targets[frame] !== null && targets[from] !== null && targets[from + 1] != null;
    const slope = (targets[from + 1] - targets[from]) / (leadTimes[from + 1] - leadTimes[from]);
    const speed = slope * rate;
    if (!isMoving || speed < 1.5 * MIN_RATE || speed > MAX_RATE / 1.5) {
      if (findFrame(clip.times, video.currentTime) === this.frames[frame]) video.pause();
      else this.show(frame);
      return;
    }
    const target = Math.min(targets[frame] + slope * (time - leadTimes[frame]), clip.times.at(-1));
    const lag = target - video.currentTime;
    if (Math.abs(lag) > MAX_LAG_SECONDS * speed) {
      video.currentTime = target;
      return;
    }
    const steered = clamp(speed + STEERING_GAIN * lag, MIN_RATE, MAX_RATE);
    if (Math.abs(steered / video.playbackRate - 1) > 0.03) video.playbackRate = steered;
    if (!video.ended) this.play();
  }

  play() {
    // A pause rejects the promise of a play that has not begun, which is no fault.
    if (this.video.paused) this.video.play().catch(() => {});
  }

  /** Return whether the video has had no picture for too long. */
  isLate(now) {
    const { video } = this;
    const isBusy = !video.error && (video.seeking || video.readyState < video.HAVE_CURRENT_DATA);
    this.busySince = isBusy ? (this.busySince ?? now) : null;
    return isBusy && now - this.busySince > MAX_WAIT_MS;
  }
}

/** Plays, pauses and seeks a lead and its followers together. `onChange` hears of every change. */
export class Clock {
  constructor(lead, followers, onChange) {
    Object.assign(this, { lead, followers, onChange, frame: 0, rate: 1, isPlaying: false });
    this.count = lead.frames.length;
    lead.video.loop = true;
  }

  /** Pause on a frame of the lead. */
  seek(frame) {
    cancelAnimationFrame(this.request);
    this.isPlaying = false;
    this.frame = clamp(frame, 0, this.count - 1);
    for (const player of [this.lead, ...this.followers]) player.show(this.frame);
    this.onChange();
  }

  pause() {
    this.seek(this.frame);
  }

  play() {
    if (this.isPlaying || this.count < 2) return;
    this.isPlaying = true;
    this.request = requestAnimationFrame((now) => this.tick(now));
    this.onChange();
  }

  tick(now) {
    this.request = requestAnimationFrame((next) => this.tick(next));
    const { lead } = this;
    const followers = this.followers.filter((player) => player.isShown);
    const players = [lead, ...followers];
    for (const player of this.followers) if (!player.isShown) player.video.pause();
    if (players.filter((player) => player.isLate(now)).length) {
      for (const player of players) player.video.pause();
      return;
    }
    if (lead.video.playbackRate !== this.rate) lead.video.playbackRate = this.rate;
    lead.play();
    const time = lead.video.currentTime;
    const frame = findFrame(lead.clip.times, time);
    for (const player of followers) player.follow(frame, time, lead.clip.times, this.rate);
    if (frame !== this.frame) {
      this.frame = frame;
      this.onChange();
    }
  }
}
