"""The diffusion engine: training-free samplers that make a video diffusion model fill a gap.

It follows CPAG, "Context Preserving Autoregressive Frame Generation for Bounded Video" (anonymous
manuscript, https://sites.google.com/view/cpag-video). Section and equation numbers in this package
refer to that paper. For each gap:

1. `engine` encodes the context frames on each side as latents, with the backbone's VAE.
2. A sampler from `samplers` adds new latents from both ends inwards, and denoises them diagonally:
   each frame has its own noise level, which rises with its distance from the context (Eq. 3).
3. `schedule` says which frames exist at each step, their noise levels, and the sliding windows in
   which the model sees them (Appendices C and D).
4. `denoiser` runs the backbone on those windows, and takes a DDIM step (Eq. 4). It counts the
   number of function evaluations (NFE).
5. `engine` decodes the finished latents, and corrects the VAE's colour shift.

`backbone` defines what a model must offer, and the noise levels z = alpha * x + sigma * noise.
`pixel_model` is a small backbone, which `recipe` trains. `pretrained` loads `videocrafter` and
`wan`, whose shared parts are in `text_to_video`, from where `pretrained_source` finds them.

The samplers also draw on these, as the paper cites them:

- Song, Meng and Ermon, "Denoising diffusion implicit models" (DDIM), arXiv:2010.02502, 2020.
- Kim, Kang, Choi and Han, "FIFO-Diffusion: Generating infinite videos from text without training",
  NeurIPS 37: diagonal and lookahead denoising.
- Feng et al., "Explorative inbetweening of time and space", ECCV 2024: the TRF baseline.
- Yang, Kwon and Ye, "ViBiDSampler: Enhancing video interpolation using bidirectional diffusion
  sampler", arXiv:2410.05651, 2024: the other baseline.
"""
