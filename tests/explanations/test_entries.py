"""Every kind of finding in the source has its entry."""

import ast
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from kassay.errors import UsageError
from kassay.explanations import all_entries, entries, find_entry

ROOT = Path(__file__).parents[2]


class Kinds:
    """Follows the `kind=` of each Finding back to its strings: through names, parameters, results and fields."""

    def __init__(self, sources):
        self.parents, self.modules, self.calls, self.definitions = {}, {}, defaultdict(list), defaultdict(list)
        self.found, self.lost, self.seen = set(), [], set()
        for path, text in sources.items():
            self.modules[tree := ast.parse(text)] = path
            for node in ast.walk(tree):
                self.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
                if isinstance(node, ast.Call):
                    self.calls[self.callee(node)].append(node)
                elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                    self.definitions[node.name].append(node)
        copies = [
            call for call in self.calls["replace"] if ast.unparse(call.func) in ("replace", "dataclasses.replace")
        ]
        for call in self.calls["Finding"] + copies:
            for keyword in call.keywords:
                if keyword.arg == "kind":
                    self.follow(keyword.value)
        self.found.discard("")

    def callee(self, call):
        return getattr(call.func, "id", None) or getattr(call.func, "attr", None)

    def scopes(self, node):
        while node := self.parents.get(node):
            if isinstance(node, ast.FunctionDef | ast.Module):
                yield node

    def module(self, node):
        return list(self.scopes(node))[-1]

    def reaches(self, call, definition):
        """Several modules may define one name."""
        caller, home = self.module(call), self.module(definition)
        if caller is home or len(self.definitions[definition.name]) == 1:
            return True
        imports = (each for each in ast.walk(caller) if isinstance(each, ast.ImportFrom))
        sources = {each.module.split(".")[-1] for each in imports if definition.name in [x.name for x in each.names]}
        return Path(self.modules[home]).stem in sources

    def follow(self, node, item=None):
        """`item` picks from a tuple."""
        if (node, item) in self.seen:
            return
        self.seen.add((node, item))
        match node:
            case ast.Constant(value=str() as kind):
                self.found.add(kind)
            case ast.Constant(value=None) | None:
                pass
            case ast.IfExp():
                self.follow(node.body, item), self.follow(node.orelse, item)
            case ast.BoolOp():
                [self.follow(value, item) for value in node.values]
            case ast.Tuple() if item is not None:
                self.follow(node.elts[item])
            case ast.Subscript(slice=ast.Constant(value=int() as index)):
                self.follow(node.value, index)
            case ast.Name() if self.follow_name(node, item):
                pass
            case ast.Call() if functions := [f for f in self.definitions[self.callee(node)] if self.reaches(node, f)]:
                [self.follow(x.value, item) for f in functions for x in ast.walk(f) if isinstance(x, ast.Return)]
            case ast.Attribute(attr="kind"):  # Another finding's, or a field of something that becomes one.
                for record in (each for found in list(self.definitions.values()) for each in found):
                    fields = [ast.unparse(x.target) for x in record.body if isinstance(x, ast.AnnAssign)]
                    if isinstance(record, ast.ClassDef) and {"kind", "message"} <= set(fields):
                        self.follow_parameter(record, fields, "kind")
            case _:
                self.lost.append(f"{self.modules[self.module(node)]}:{node.lineno}")

    def follow_parameter(self, definition, names, name):
        for call in self.calls[definition.name]:
            if self.reaches(call, definition):
                given = dict(zip(names, call.args, strict=False)) | {each.arg: each.value for each in call.keywords}
                self.follow(given.get(name))

    def follow_name(self, node, item):
        for scope in self.scopes(node):
            arguments = [*scope.args.args, *scope.args.kwonlyargs] if isinstance(scope, ast.FunctionDef) else []
            if node.id in (names := [each.arg for each in arguments if each.arg not in ("self", "cls")]):
                self.follow_parameter(scope, names, node.id)
                return True
            if self.follow_assignments(
                ast.walk(scope) if isinstance(scope, ast.FunctionDef) else scope.body, node, item
            ):
                return True
        return self.follow_assignments((each for module in self.modules for each in module.body), node, item)

    def follow_assignments(self, statements, node, item):
        found = False
        for statement in statements:
            if isinstance(statement, ast.Assign | ast.AnnAssign | ast.NamedExpr):
                target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
                for index, name in enumerate(target.elts) if isinstance(target, ast.Tuple) else [(item, target)]:
                    if getattr(name, "id", None) == node.id:
                        self.follow(statement.value, index)
                        found = True
        return found


def kinds_under(root):
    paths = [*root.glob("src/**/*.py"), *root.glob("plugins/*/src/**/*.py")]
    return Kinds({path: path.read_text(encoding="utf-8") for path in paths})


def test_every_kind_of_finding_has_an_entry():
    kinds = kinds_under(ROOT)
    assert not kinds.lost, "Spell these kinds as plain strings, so that they can be found."
    assert kinds.found >= {"race", "shape", "tf32", "never-written", "rank-gone", "plan-gap"}
    assert kinds.found - {entry.name for entry in all_entries()} == set(), "These kinds have no entry."


def test_the_search_finds_kinds_however_they_are_passed():
    source = """
        FAR = "constant"
        def _made(message, kind): return Finding(kind=kind)
        def _pair(): return "result", 1
        def run(fault):
            _made("message", "positional"), _made("message", kind=FAR)
            kind, other = ("either", "x") if fault else ("or", "y")
            replace(fault, kind=kind), Finding(kind=_pair()[0]), Finding(kind=f"{fault}")
    """
    kinds = Kinds({"a.py": textwrap.dedent(source)})
    assert kinds.found == {"constant", "result", "positional", "either", "or"}
    assert kinds.lost == ["a.py:8"]


def test_entries_are_complete_and_no_name_stands_twice():
    everything = all_entries()
    assert [name for name, count in Counter(entry.name for entry in everything).items() if count > 1] == []
    for entry in everything:
        assert all(text.strip() for text in (entry.title, entry.cause, entry.example, entry.fix)), entry.name
        assert "\n" not in entry.title


@pytest.mark.parametrize("name", ["out-of-bounds", "out_of_bounds", "Out of bounds", " OUT-OF-BOUNDS "])
def test_a_name_is_found_as_people_and_reports_spell_it(name):
    assert find_entry(name).name == "out-of-bounds"


@pytest.mark.parametrize(
    ("name", "meant"), [("uninitialized", "uninitialised"), ("overflow", "offset-overflow"), ("rase", "race")]
)
def test_an_unknown_name_gets_near_ones(name, meant):
    with pytest.raises(UsageError, match=f"Near names: .*{meant}"):
        find_entry(name)


def test_the_mistakes_of_the_contracts_are_served(tmp_path, monkeypatch):
    path = tmp_path / "mistakes.toml"
    path.write_text(
        '[twice]\ntitle = "Divided twice"\ncause = "除以两次"\nexample = "3"\nfix = "Once"\n', encoding="utf-8"
    )
    monkeypatch.setitem(entries.TOPICS, "Known mistakes of the contracts", path)
    assert find_entry("twice").cause == find_entry("matches divided twice").cause == "除以两次"
