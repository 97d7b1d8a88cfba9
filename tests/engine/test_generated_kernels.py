"""Seeded random kernels, each statement of which NumPy also evaluates. They mix ops in ways that no one would write."""

import math
import random

import numpy as np
import pytest


class Program:
    """Statements on int32 blocks, which wrap, so that the order of a sum does not matter."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        shape = tuple(2 ** self.random.randint(0, 4) for _ in range(self.random.randint(1, 3)))
        self.inputs = {"a": np.random.default_rng(seed).integers(-99, 99, shape, np.int32), "n": np.array(3, np.int32)}
        self.values, self.statements = {"a": self.inputs["a"]}, []

    def extend(self):
        source, name = self.random.choice(list(self.values)[-3:]), f"v{len(self.values)}"
        steps = [self.combine, self.combine, self.select, self.permute, self.reshape, self.reduce, self.scan]
        step = self.random.choice([*steps, self.spread, self.count, self.narrow, self.loop, self.branch])
        expression, value = step(source, self.values[source])
        self.statements.append(f"{name} = {expression}")
        self.values[name] = value.astype(np.int32)

    def partner(self, x):
        """A value that broadcasts to the shape of x."""
        fits = [
            (name, y)
            for name, y in self.values.items()
            if y.ndim == x.ndim and all(size in (1, other) for size, other in zip(y.shape, x.shape, strict=True))
        ]
        return self.random.choice(fits)

    def combine(self, name, x):
        other, y = self.partner(x)
        symbol, function = self.random.choice([("+", np.add), ("-", np.subtract), ("*", np.multiply)])
        return f"({name} >> 1) {symbol} {other}", function(x >> 1, y)

    def select(self, name, x):
        other, y = self.partner(x)
        return f"tl.where({other} % 3 == 0, {name}, ~{other})", np.where(y % 3 == 0, x, ~y)

    def permute(self, name, x):
        order = tuple(self.random.sample(range(x.ndim), x.ndim))
        return f"tl.permute({name}, {order})", x.transpose(order)

    def reshape(self, name, x):
        shape = [1] * self.random.randint(1, 3)
        for _ in range(int(math.log2(x.size))):
            shape[self.random.randrange(len(shape))] *= 2
        return f"tl.reshape({name}, {shape})", x.reshape(shape)

    def reduce(self, name, x):
        axis, function = self.random.randrange(x.ndim), self.random.choice(["sum", "max", "min"])
        return f"tl.{function}({name}, {axis}, keep_dims=True)", getattr(x, function)(axis, keepdims=True)

    def scan(self, name, x):
        axis = self.random.randrange(x.ndim)
        if self.random.random() < 0.5:
            return f"tl.cumsum({name}, {axis})", x.cumsum(axis)
        return f"tl.cumsum({name}, {axis}, reverse=True)", np.flip(np.flip(x, axis).cumsum(axis), axis)

    def spread(self, name, x):
        if x.size > 256:
            return self.reduce(name, x)
        axis = self.random.randint(0, x.ndim)
        shape = (*x.shape[:axis], self.random.choice([2, 8]), *x.shape[axis:])
        expression = f"tl.broadcast_to(tl.expand_dims({name}, {axis}), {shape})"
        return expression, np.broadcast_to(np.expand_dims(x, axis), shape)

    def count(self, name, x):
        """Offsets, masks and a load, as kernels have them."""
        stride, source = self.random.choice([-1, 0, 1, 2, 5]), self.inputs["a"].ravel()
        text, offsets = f"(tl.arange(0, {x.size}).reshape({x.shape}) * {stride} + n)", np.arange(x.size) * stride + 3
        inside = (offsets >= 0) & (offsets < source.size)
        expression = f"tl.load(a_in + {text}, ({text} >= 0) & ({text} < {source.size}), {name})"
        return expression, np.where(inside, source[offsets * inside], x.ravel()).reshape(x.shape)

    def narrow(self, name, x):
        dtype = self.random.choice(["int8", "uint8", "int16"])
        return f"{name}.to(tl.{dtype}).to(tl.float32).to(tl.int32)", x.astype(dtype)

    def loop(self, name, x):
        other, y = self.partner(x)
        state, axis = f"state{len(self.values)}", self.random.randrange(x.ndim)
        update = f"{state} = {state} * {other} + tl.max({state}, {axis}, keep_dims=True) + step"
        self.statements += [f"{state} = {name}", "for step in range(n):", f"    {update}"]
        for step in range(3):
            x = x * y + x.max(axis, keepdims=True) + step
        return state, x

    def branch(self, name, x):
        other, y = self.partner(x)
        return f"{name} ^ {other} if tl.sum({other}) % 2 == 0 else {name} + 1", x ^ y if y.sum() % 2 == 0 else x + 1


@pytest.mark.parametrize("seed", range(30))
def test_a_random_kernel_agrees_with_numpy(expect, seed):
    program = Program(seed)
    for _ in range(14):
        program.extend()
    expect(dict(list(program.values.items())[2::4]), statements=program.statements, **program.inputs)
