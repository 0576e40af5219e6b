"""The `footage` model: a diffusion backbone with no weights, whose prior is the clip itself.

The picture is divided into a grid of *cells*. Each cell plays the clip's own frames forwards, and
now and then jumps to another moment at which it looks alike. That is a hidden Markov model, and its
best denoiser has a closed form, so the samplers run on it as they do on a network. For each gap:

1. `bank` takes the camera's motion and any drift of the light out of the context frames, and
   measures their optical flow.
2. `backbone` is the denoiser. It also decodes the sampler's latents, to a source frame for each
   cell of each new frame.
3. `fades` turns every jump in those paths into a cross-fade, as long as its mismatch needs.
4. `render` mixes the full-size source frames by those weights, and puts camera and light back.

`engine` runs the four. All of it is NumPy and OpenCV, on the CPU.

Playing a clip on through jumps between like frames is from Schödl et al., "Video textures",
SIGGRAPH 2000.
"""
