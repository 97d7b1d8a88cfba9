from generator import generate

generate(
    {"x": 16, "mask": 8, "value": 16, "out": 16}, "half_is_infinite(x[i]) || mask[i] ? value[i] : x[i]", legacy=True
)
