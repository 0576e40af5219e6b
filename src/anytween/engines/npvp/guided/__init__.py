"""Guided NPVP: a neural process that learns only what motion leaves over.

The paper's NPVP must learn to copy and move a picture before it can learn anything else. Here a
*guide*, the default model, does that part. A target is made from its *anchors*: the context frame
before it, the one after it, or both.

1. `alignment` follows the guide's optical flow to warp every context frame onto each anchor. In
   these moving coordinates a thing keeps its place, and only its growth and decay are left.
2. `network` encodes the aligned frames as the memory M_C, and draws the event variable z_e from
   it. For each target on its own, its decoder gives a displacement, a gain and a residual.
3. `splatting` moves the anchors' pixels along the guide's flow plus that displacement.
4. `engine` mixes the result with the guide's own frame, by a share that the network gives. The
   share starts at zero, so an untrained model makes just what the guide makes.

`config` has the architecture and presets, and `examples`, `losses` and `recipe` the training.
`export` writes the ONNX graphs with which a model needs no torch.
"""
