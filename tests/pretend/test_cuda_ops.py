import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def test_a_product_with_out_dtype_is_not_rounded_to_the_inputs(pretended):
    a = torch.tensor([[256.0, 1.0]], device="cuda", dtype=torch.bfloat16)
    b = torch.ones(2, 1, device="cuda", dtype=torch.bfloat16)
    total = torch.ones(1, 1, device="cuda")
    torch.addmm(total, a, b, out_dtype=torch.float32, out=total)
    assert total.item() == 258
    assert torch.mm(a, b, out_dtype=torch.float32).item() == torch.bmm(a[None], b[None], torch.float32).item() == 257
    assert torch.mm(a, b).item() == 256


def test_attention_runs_under_a_back_end_that_only_cuda_has(pretended):
    x = torch.ones(1, 1, 2, 8, device="cuda")
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        assert torch.equal(torch.nn.functional.scaled_dot_product_attention(x, x, x), x)


def test_a_histogram_of_integers(pretended):
    counts = torch.histc(torch.tensor([0, 1, 1], device="cuda"), bins=2, min=0, max=1)
    assert (counts.tolist(), counts.dtype) == ([1, 2], torch.int64)
