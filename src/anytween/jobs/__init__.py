"""The jobs: retime, repair and inspect, extend and generate, loop, and bridge.

A job is a function that returns a `stream.VideoStream`, usually given another, so jobs chain and
the result is encoded only once. It makes no picture itself. It writes a *plan*: in time order, the
real frames to pass through, and a `runner.Request` for each run of new ones, which names the
context frames and the target times. A `runner.EngineRunner` has the engine carry that out.

`retime` and `repair` work all along a clip, guided by `analysis.faults`. `extend`, `loop` and
`bridge` work at its ends, and take their context frames from `clip_ends`.

Times are exact fractions of a second, and a *step* is the usual time between frames: 1 / rate. Jobs
know an engine only by its `EngineSpec`, and import no torch.
"""
