from kassay.judge.cases import Case, Variation
from kassay.judge.dimensions import Dimensions
from kassay.judge.generated import Generator, Limits


def generator(rows, width, sizes=None, thresholds=()):
    case = Case(((rows, width),), {"ROWS": rows, "WIDTH": width})
    return Generator(Dimensions.of(case, [case]), Limits(sizes=sizes or {}), {128}, thresholds)


def test_sizes_include_one_the_edges_of_a_block_and_several_blocks():
    widths = {variation.sizes.get("WIDTH") for variation in generator(4, 256).sizes()}
    assert {1, 127, 128, 129, 259} <= widths


def test_sizes_stay_in_the_domain():
    variations = generator(4, 256, {"WIDTH": range(64, 10**12, 64), "ROWS": (4,)}).sizes()
    assert {tuple(variation.sizes.items()) for variation in variations} == {(("WIDTH", w),) for w in (64, 128, 8192)}


def test_cases_made_from_a_huge_one_are_small():
    huge = generator(8192, 16384)
    assert all(huge.dimensions.resized(variation.sizes).elements <= 2**18 for variation in huge.sizes())


def test_a_square_is_not_grown_to_the_size_of_a_long_block():
    case = Case(((8, 8),), {"N": 8})
    square = Generator(Dimensions.of(case, [case]), Limits(sizes={}), {4096}, ())
    assert [variation.sizes["N"] for variation in square.sizes()] == [11, 1, 2]


def test_only_thresholds_that_normal_values_miss_get_a_case():
    variations = generator(4, 8, thresholds=(0.0, 0.5, -20.0, 20.0, 1e-6, 1e30, float("inf"))).values({})
    assert [variation.threshold for variation in variations if variation.threshold] == [20.0, 1e-6]


def test_shrinking_keeps_the_failure():
    shrunk = generator(64, 256).shrink(Variation(sizes={"WIDTH": 259}), lambda each: each.sizes["WIDTH"] > 128)
    assert shrunk.sizes == {"ROWS": 1, "WIDTH": 129}


def test_a_variation_can_be_read_back():
    variation = Variation(sizes={"行数": 3}, layout="padded", values="thresholds", threshold=1e-6, draw=2)
    assert Variation.parse(str(variation)) == variation
