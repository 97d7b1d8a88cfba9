import torch


def test_autocast_casts_as_on_cuda(pretended):
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"):
        product = x @ x
        assert (product.dtype, product.softmax(-1).dtype, product.sum().dtype) == (torch.half, torch.float, torch.float)
        with torch.autocast("cuda", enabled=False):
            assert (x @ x).dtype == torch.float32
        with torch.autocast("cuda", torch.bfloat16):
            assert (x @ x).dtype == torch.bfloat16
        assert (x @ x).dtype == torch.float16
    assert ((x @ x).dtype, product.sum().dtype) == (torch.float32, torch.float16)
    assert torch.get_autocast_dtype("cpu") == torch.bfloat16


def test_a_function_gets_the_inputs_that_it_asks_for(pretended):
    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
        def forward(ctx, x):
            return x @ x

    with torch.autocast("cuda"):
        assert Square.apply(torch.ones(2, 2, device="cuda").half()).dtype == torch.float32


def test_a_gradient_scaler_scales_and_unscales(literal):
    weight = torch.ones(1, device="cuda", requires_grad=True)
    scaler = torch.amp.GradScaler(init_scale=4)
    scaler.scale(weight.sum()).backward()
    assert weight.grad.item() == 4
    scaler.step(torch.optim.SGD([weight], lr=0.25))
    scaler.update()
    assert weight.item() == 0.75
