"""The names of the stages of a case. Each can begin a sentence."""

CUSTOM_OP = "The custom op"
CLEAN_UP = "The clean-up"
GOLDEN = "The golden"
COMPARISON = "The comparison"
OPS_OWN_STAGES = (CUSTOM_OP, CLEAN_UP, "build_plan", "before_custom")
