from generator import generate

generate({"a": 8, "b": 8, "out": 8}, "a[i] || b[i]", legacy=True)
