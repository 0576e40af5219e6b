"""The motion engine: frame interpolation and extrapolation by optical flow and warping.

It only moves and blends the input's own pixels, so it works at any size, depth and number of
channels. A frame between two known frames, the *anchors*, is made in four steps:

1. Optical flow. `flow` runs dense inverse search (DIS; Kroeger et al., 2016), as OpenCV has it,
   between the anchors and from each to the frame beyond it. It uses luma, at a working resolution.
   `flow_cache` caches the result.
2. Initial flow. `trajectory` forward-splats those flows to the target time, along curved paths.
3. Refinement. Three U-Nets in `network` go from coarse to fine. Each chooses among candidate flows
   by a cost volume from `features`, and adds a residual. The last also predicts the occlusion mask.
   `inference` runs them in batches.
4. Warp and blend. `render` backward-warps both anchors at full resolution, and blends them by the
   mask. `planes` converts between frames and tensors.

`presets` has the quality presets. The best adds test-time augmentation: it averages in a second
result, made at a larger working resolution and rotated by 180 degrees.

`forecast` extrapolates beyond the first or last frame, and `wipe` makes a wipe where a long
gap's two sides do not match. `engine` chooses among the three for the frames in `context`, and
`workers` runs it on threads. `warping` has the tensor operations, and `recipe` and `examples` train
the network.
"""
