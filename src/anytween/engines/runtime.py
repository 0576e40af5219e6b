"""Opening a model's exported graphs in onnxruntime, which is all that the base install has."""

import os

# Its official builds otherwise store a device ID and send usage events to Microsoft, from the
# moment of import. A program that imports it before anytween does has made its own choice.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime


def open_session(graph: bytes, threads: int, optimize: bool) -> onnxruntime.InferenceSession:
    """Load an ONNX graph to run on the CPU. Raise ValueError if it is damaged.

    Memory is given back after each run, since frames differ in size. Without `optimize` the graph
    runs as it is written, and loads sooner.
    """
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no common base
        raise ValueError("a graph cannot be loaded") from error
