from generator import generate

generate({"x": 16, "mask": 8, "value": 16, "out": 16}, "mask[i] ? value[i] : x[i]")
