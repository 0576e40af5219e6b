"""The engines, which take frames at some times and make the frames at other times.

There are three, and none imports another:

- `motion`: optical flow and warping. It moves the input's own pixels, and is the default.
- `npvp`: a transformer that predicts autoencoder features at any continuous time.
- `diffusion`: samplers that make a video diffusion model fill a gap between two clips.

`base` defines the `Engine` protocol that jobs call, and `recipe` the `Recipe` protocol that the
trainer calls. `loading` turns a model's name into an engine, with `model_files` and `devices`.
Of those three only `devices` imports torch, as a model with an ONNX export runs without it.
`normalization` converts between frames and the float arrays that networks take.
"""
