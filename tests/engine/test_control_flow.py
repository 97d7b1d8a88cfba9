"""Loops, branches, early returns and calls, against the same code in Python."""

import itertools

import pytest
import torch
import triton
import triton.language as tl

from kassay.errors import KernelError

pytestmark = pytest.mark.usefixtures("engine")


def integers(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def test_each_program_knows_its_place():
    @triton.jit
    def place(out):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        tl.store(out + (x * tl.num_programs(1) + y) * tl.num_programs(2) + z, x * 100 + y * 10 + z + tl.num_programs(0))

    out = integers(30)
    place[(3, 5, 2)](out)
    assert out.tolist() == [x * 100 + y * 10 + z + 3 for x, y, z in itertools.product(range(3), range(5), range(2))]


def test_ranges_step_as_in_python():
    @triton.jit
    def digest(out, start, stop, step):
        up, down = 0, 0
        for index in range(start, stop, step):
            up = up * 3 + index
        for index in range(stop, start, -2):
            down = down * 3 + index
        tl.store(out, up)
        tl.store(out + 1, down)

    out = integers(2)
    for start, stop, step in [(0, 7, 2), (-5, 4, 3), (4, 4, 2), (6, 2, 2), (2, 3, 100)]:
        digest[(1,)](out, start, stop, step)
        ranges = (range(start, stop, step), range(stop, start, -2))
        assert out.tolist() == [sum(index * 3**power for power, index in enumerate(each[::-1])) for each in ranges]


def test_carried_values_change_together():
    @triton.jit
    def rotate(out, steps):
        offsets = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        a, b, c = offsets, tl.zeros((16, 16), tl.int32), offsets * 2
        for _ in range(steps):
            a, b, c = b + c.T, a, c.T + 1
            out += 256
            tl.store(out - 256 + offsets, a)

    out = integers(5, 16, 16)
    rotate[(1,)](out, 5)
    a = torch.arange(256).reshape(16, 16)
    b, c = a * 0, a * 2
    for step in range(5):
        a, b, c = b + c.T, a, c.T + 1
        assert out[step].tolist() == a.tolist()


def test_while_loops_with_branches():
    @triton.jit
    def collatz(out):
        number, steps = tl.program_id(0) + 1, tl.arange(0, 2)
        while number != 1:
            number = number // 2 if number % 2 == 0 else 3 * number + 1
            steps += 1
        tl.store(out + tl.program_id(0) * 2 + tl.arange(0, 2), steps)

    out = integers(9, 2)
    collatz[(9,)](out)
    assert out.tolist() == [[steps, steps + 1] for steps in (0, 1, 7, 2, 5, 8, 16, 3, 19)]


def test_early_returns_skip_the_rest():
    @triton.jit
    def classify(out):
        number = tl.program_id(0)
        if number == 0:
            return
        label = 1
        if number % 2 == 0:
            if number % 3 == 0:
                tl.store(out + number, -6)
                return
            label = 2
        elif number == 5:
            return
        tl.store(out + number, label)

    out = integers(8)
    classify[(8,)](out)
    assert out.tolist() == [0, 1, 2, 1, 2, 0, -6, 1]


@triton.jit
def adjust(values, step):
    if step % 3 == 0:
        return values * 2, 10
    if step == 4:
        return -values, 100
    return values + step, 1


@triton.jit(noinline=True)
def record(out, count):
    tl.store(out + 32, count)


def test_calls_return_early_inside_a_loop():
    @triton.jit
    def repeat(out, steps):
        values, count = tl.arange(0, 32), 0
        for step in range(steps):
            values, weight = adjust(values, step)
            count += weight
        tl.store(out + tl.arange(0, 32), values)
        record(out, count)

    out = integers(33)
    repeat[(1,)](out, 7)
    assert out.tolist() == [(-(value * 2 + 3) * 2 + 5) * 2 for value in range(32)] + [133]


def test_a_branch_that_is_not_taken_has_no_effect():
    @triton.jit
    def guarded(source, out, length):
        index = tl.program_id(0)
        value = -1
        if index < length:
            value = tl.load(source + index)
        tl.store(out + index, value)

    out = integers(4)
    guarded[(4,)](integers(2) + 7, out, 2)
    assert out.tolist() == [7, 7, -1, -1]


def test_elementwise_maps_branch_for_each_element(expect):
    functions = """
    @triton.jit
    def sign(x):
        if x < 0:
            return -1
        return 1 if x > 0 else 0
    """
    a = torch.arange(-16, 16, dtype=torch.int32)
    expect({"tl.map_elementwise(sign, a)": a.sign().numpy()}, functions=functions, a=a.numpy())


def test_a_failed_assertion_names_its_message_and_line():
    @triton.jit
    def check(source):
        tl.device_assert(tl.load(source + tl.arange(0, 8)) < 8, 'index "too" large')

    check[(1,)](torch.arange(8))
    with pytest.raises(KernelError, match='index "too" large') as caught:
        check[(1,)](torch.arange(8) + 1)
    assert caught.value.finding.suspects[0].line == check.fn.__code__.co_firstlineno + 2


def test_integer_overflow_is_an_error_only_in_debug_mode():
    @triton.jit
    def double(out, number):
        tl.store(out, number * 2)

    out = integers(1)
    double[(1,)](out, 2**30)
    assert out.item() == -(2**31)
    with pytest.raises(KernelError, match="overflow"):
        double[(1,)](out, 2**30, debug=True)


def test_prints_look_as_on_a_gpu(capsys):
    @triton.jit
    def show(source):
        tl.device_print("value", tl.load(source + tl.program_id(0) * 2 + tl.arange(0, 2)))

    show[(2,)](torch.tensor([1.5, -2, 3, 4]))
    assert capsys.readouterr().out.splitlines() == [
        "pid (0, 0, 0) idx (0) value: 1.500000",
        "pid (0, 0, 0) idx (1) value: -2.000000",
        "pid (1, 0, 0) idx (0) value: 3.000000",
        "pid (1, 0, 0) idx (1) value: 4.000000",
    ]
