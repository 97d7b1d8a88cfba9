import torch

from kassay.pretend import gpu


def draw(**arguments):
    return torch.rand(4, device="cuda", **arguments).tolist()


def test_a_seed_repeats_the_numbers(pretended):
    for seed in (torch.manual_seed, torch.cuda.manual_seed, torch.cuda.manual_seed_all):
        seed(7)
        first, second = draw(), draw()
        torch.rand(3, device="cpu")
        seed(7)
        assert [draw(), draw()] == [first, second]
        assert first != second


def test_a_seed_from_before_the_pretence_holds_in_it():
    draws = []
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        with gpu():
            draws.append(draw())
    assert draws[0] == draws[2] != draws[1]


def test_the_state_is_a_seed_and_an_offset_that_a_kernel_can_advance(pretended):
    torch.cuda.manual_seed(5)
    generator = torch.cuda.default_generators[0]
    state = generator.get_state()
    assert state.view(torch.int64).tolist() == [5, 0]
    state.view(torch.int64)[1] += 8
    generator.set_state(state)
    assert (generator.initial_seed(), generator.get_offset()) == (5, 8)


def test_restoring_the_state_repeats_a_dropout(pretended):
    x = torch.ones(64, device="cuda")
    with torch.random.fork_rng():
        first = torch.nn.functional.dropout(x)
    assert torch.equal(torch.nn.functional.dropout(x), first)
    assert not torch.equal(torch.nn.functional.dropout(x), first)


def test_a_generator_of_ones_own(pretended):
    generator = torch.Generator(device="cuda").manual_seed(3)
    assert generator.device.type == "cuda"
    assert isinstance(generator, torch.Generator)
    assert isinstance(torch.Generator(), torch.Generator)
    state = generator.get_state()
    first = draw(generator=generator)
    assert draw(generator=generator) != first
    assert draw(generator=generator.set_state(state)) == first
