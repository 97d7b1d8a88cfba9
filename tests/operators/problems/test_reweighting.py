import pytest

from kassay.judge.cases import Variation
from kassay.results import Verdict

from .kernelbench_sources import model

NORM = "self.ln = nn.LayerNorm(n)"
PLAIN_NORM = "nn.functional.layer_norm(x, x.shape[1:])"
OWN = "self.g = nn.Parameter(torch.ones(n)); self.b = nn.Parameter(torch.zeros(n))"
REWEIGHTED = {"declared_only": False, "variation": Variation(weights="other")}


@pytest.mark.parametrize(
    ("init", "forward", "verdict"),
    [
        (NORM, "self.ln(x)", "passed"),
        (NORM, "NORMED * self.ln.weight", "fragile"),
        ("pass", "NORMED", "fragile"),
        (OWN, "NORMED * self.g + self.b", "passed"),
        (OWN, "(NORMED + self.b) * self.g", "fragile"),
        (NORM + "; self.both = torch.stack([self.ln.weight, self.ln.bias])", "NORMED * self.both[0] + self.both[1]",
         "passed"),
        ("ln = nn.LayerNorm(n); self.g = ln.weight.data * 2; self.b = ln.bias.clone()", "NORMED * self.g / 2 + self.b",
         "passed"),
        (NORM + "; self.ln.weight.data *= 2", "NORMED * self.ln.weight / 2 + self.ln.bias", "passed"),
        ("self.g = torch.ones(n); self.b = torch.zeros(n)", "NORMED * self.g.cuda() + self.b.cuda()", "passed"),
        (OWN + "; self.absent = nn.Parameter(torch.zeros(n))", "NORMED * self.g + self.b + self.absent", "passed"),
    ],
    ids=["same", "no bias", "none", "renamed", "order", "derived", "dropped", "folded", "attributes", "stand-in"],
)  # fmt: skip
def test_weights_that_start_as_constants_get_other_values(judge, init, forward, verdict):
    answer = model("ModelNew", f"return apply({forward.replace('NORMED', PLAIN_NORM)})", init)
    result = judge(model("Model", "return torch.relu(self.ln(x))", NORM), answer, **REWEIGHTED)
    assert (result.verdict, result.cases[-1].labels["weights"]) == (verdict, "other")
    assert not any("constants" in each for each in result.not_checked)


def test_weights_that_the_answer_packs_are_left_alone_and_named(judge):
    init = "self.both = nn.Parameter(torch.zeros(2, n))"
    answer = model("ModelNew", f"return apply({PLAIN_NORM} * (1 + self.both[0]) + self.both[1])", init)
    result = judge(model("Model", "return torch.relu(self.ln(x))", NORM), answer, declared_only=False)
    assert (result.verdict, any("ln.weight" in each for each in result.not_checked)) == (Verdict.PASSED, True)


def test_a_norm_folded_into_a_layer_follows_its_running_statistics(judge):
    init = "self.fc = nn.Linear(n, 12); self.bn = nn.BatchNorm1d(12).eval(); self.s = nn.Parameter(torch.tensor(2.0))"
    fold = (
        "; k = self.bn.weight / (self.bn.running_var + 1e-5).sqrt(); self.fc.weight *= k[:, None]"
        "; self.fc.bias.copy_((self.fc.bias - MEAN) * k + self.bn.bias); self.number = float(self.s)"
    )
    problem = model("Model", "return torch.relu(self.bn(self.fc(x)) * self.s)", init)
    for mean, verdict in (("self.bn.running_mean", Verdict.PASSED), ("0", Verdict.FRAGILE)):
        answer = model("ModelNew", "return apply(self.fc(x) * self.number)", init + fold.replace("MEAN", mean))
        assert judge(problem, answer, **REWEIGHTED).verdict is verdict


def test_an_ignored_weight_is_found_unasked_at_its_line(judge, answer_path):
    init = "self.scale = nn.Parameter(torch.ones(1))"
    problem = model("Model", "return torch.relu(x) * self.scale", init)
    result = judge(problem, model("ModelNew", "return apply(x)", init), declared_only=False)
    finding = result.findings[0]
    assert (result.verdict, finding.suspects[0].file) == (Verdict.FRAGILE, str(answer_path))
    assert Variation.parse(finding.repeat.partition("--variation ")[2].split()[0]).weights == "other"


def test_any_of_the_answers_zeros_may_stand_for_a_random_bias(judge):
    problem = model("Model", "return torch.relu(self.ln(self.fc(x)))", f"self.fc = nn.Linear(n, n); {NORM}")
    init = f"self.w = nn.Parameter(torch.randn(n, n)); self.c = nn.Parameter(torch.zeros(n)); {OWN}"
    forward = f"x = x @ self.w.T + self.c; return apply({PLAIN_NORM} * self.g + self.b)"
    assert judge(problem, model("ModelNew", forward, init), **REWEIGHTED).verdict is Verdict.PASSED
