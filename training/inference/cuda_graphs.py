"""Record GPU work once and replay it: one launch instead of one for each of its hundreds of kernels."""

from collections.abc import Callable

import torch


def record_cuda_graph[T](function: Callable[[], T]) -> Callable[[], T]:
    """Run `function` once, then record it. Each call of the result replays it into the same output tensors.

    `function` must read its inputs from tensors at fixed addresses, and nothing back from the device. The
    first run creates what a recording cannot: cached index tensors, optimiser state and cuBLAS's workspace.
    """
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        outputs = function()

    def replay_graph() -> T:
        graph.replay()
        return outputs

    return replay_graph
