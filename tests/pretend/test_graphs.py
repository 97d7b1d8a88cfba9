import torch


def test_a_capture_changes_nothing_and_a_replay_reads_the_new_inputs(pretended):
    x, total = torch.ones(2, device="cuda"), torch.zeros(2, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        y = (x * 2).flip(0)
        total += y
    assert total.tolist() == [0, 0]
    x.copy_(torch.tensor([1.0, 5.0]))
    graph.replay()
    graph.replay()
    assert (y.tolist(), total.tolist()) == ([10, 2], [20, 4])
    assert not torch.cuda.is_current_stream_capturing()
