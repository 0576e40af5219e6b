"""The motion engine: frame interpolation and extrapolation by optical flow and warping.

It only moves and blends the input's own pixels, so it works at any size, depth and number of
channels. `pipeline.interpolate` makes a frame between two known frames, the *anchors*:

1. Normalise. `normalize` makes small, evenly lit pictures at a *working size*.
2. Flow. `flow` runs dense inverse search between the anchors, and from each to the frame beyond it.
   `scrolling` corrects it on text, `search` follows small, fast things, and `flow_cache` keeps the
   results. `trajectory` splats them to the target time, which gives a coarse answer everywhere.
3. Choose tiles. `tiles` covers the places where the anchors, warped by that answer, disagree.
4. Refine. `refine` shows those tiles to three U-Nets, which correct the flow and predict the
   occlusion mask. They are defined in `network`, in torch. `export` writes them as 8-bit ONNX
   graphs, and `runtime` runs those without torch.
5. Warp and blend. `render` does so at full size, on the stacks that `planes` prepares. It keeps
   `overlays` still, gives back `grain`, and draws the `sprites` that the warp would lose.

`extrapolate` goes beyond the first or last frame, and `wipe` crosses a long gap whose sides do not
match. `engine` chooses among the three, on a thread for each core. For `loop`, `bridge` and
`repair`, `seams` adds the morph and the dissolve, and keeps out of black `bars`. `presets` has the
qualities, `ops` the array operations, and `recipe` and `examples` train the network.
"""
