"""The NPVP engine: a neural process that predicts frames at any continuous time.

It implements Xi Ye and Guillaume-Alexandre Bilodeau, "Continuous conditional video synthesis by
neural processes", Computer Vision and Image Understanding 259 (2025), 104387. Section and equation
numbers in this package refer to that paper.

1. `autoencoder` encodes each context frame as a grid of visual features, Y_C (section 4.1).
2. `predictor` encodes each cell's time and position with a Fourier feature network, as X_C and X_T
   (section 4.2). A transformer encoder turns the context into the memory M_C (Eq. 3).
3. An event encoder turns the memory into the event variable z_e. That is one value in NPVP-D
   (Eq. 4), and a sample from a Gaussian prior in NPVP-S (Eq. 9).
4. A transformer decoder predicts the features Y_T of all the targets at once (Eq. 5).
5. `autoencoder` decodes them to frames.

`model` joins these steps, and covers frames of other sizes in tiles. `engine` reaches distant
targets by block-wise autoregression. `config` has the architectures and presets, `recipe` the
training (Eqs. 1, 2 and 7), and `convert_checkpoint` reads the authors' published weights.

`guided` is the default kind of model, in which the motion engine's warp takes the autoencoder's
place. `entry` loads either kind.
"""
