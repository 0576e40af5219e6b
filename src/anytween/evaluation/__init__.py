"""Scoring models, in two ways that share their results (`results`) and their page (`report`).

Against real footage (`run`): cut shots (`sequences`) into windows (`tasks`), predict the hidden
frames (`predict`), and compare them with the truth (`scoring`, `metrics`).

With no footage (`sampler_benchmark`): a diffusion model generates clips, called bounds, and each
sampler fills a gap between two. There is no truth, so the new frames are judged by their motion
(`generation_metrics`) and by the features of image networks (`generation_features`).
"""
