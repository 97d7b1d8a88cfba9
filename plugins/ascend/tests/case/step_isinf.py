from generator import generate

generate({"x": 16, "out": 8}, "half_is_infinite(x[i])", legacy=True)
