// Which of the lead's frames the timeline marks, and why.

/**
 * Return the sets of frames that are "made", "held", "doubtful", at a "cut" or at a "fault".
 *
 * Cuts and faults are the inputs', at the frames that show them. With no input they are the lead's.
 */
export function findMarks(lead, inputs) {
  const { kinds, doubtful } = lead.clip;
  const select = (kind) => new Set([...kinds.keys()].filter((frame) => kinds[frame] === kind));
  const marks = { made: select("made"), held: select("held"), doubtful: new Set(doubtful) };
  Object.assign(marks, { cut: new Set(), fault: new Set() });
  for (const { clip, frames, targets } of inputs.length ? inputs : [lead]) {
    const [cuts, faults] = [new Set(clip.cuts), new Set(clip.faults)];
    frames.forEach((shown, frame) => {
      if (targets[frame] === null) return;
      if (faults.has(shown)) marks.fault.add(frame);
      // A faster result passes over some of the input's frames.
      for (let passed = (frames[frame - 1] ?? shown) + 1; passed <= shown; passed++) {
        if (cuts.has(passed)) marks.cut.add(frame);
        if (faults.has(passed)) marks.fault.add(frame);
      }
    });
  }
  return marks;
}

/** Return the start of the next run of marked frames after `frame`, going round at the end. */
export function findNextRun(marked, frame) {
  const starts = [...marked].filter((each) => !marked.has(each - 1)).sort((a, b) => a - b);
  return starts.find((start) => start > frame) ?? starts[0];
}
