import random

import jsonschema_rs
import pytest
from toolplait_common.documents.tree import DocumentNode
from toolplait_workflows.checking.inference import TypeInferrer
from toolplait_workflows.checking.schemas import convert_type_to_schema
from toolplait_workflows.checking.types import infer_literal_type
from toolplait_workflows.diagnostics import DiagnosticReport
from toolplait_workflows.expressions import CompileError, ExpressionError, compile_expression
from toolplait_workflows.language import resource_limits
from toolplait_workflows.language.function_registry import FUNCTIONS, METHODS
from toolplait_workflows.language.syntax import parse_expression
from toolplait_workflows.limits import WorkflowLimits
from toolplait_workflows.model import ScopeSymbol, ValueNode

from tests.support.paths import ROOT

VALUES = {"i": 7, "f": -2.5, "s": " a,b É ", "ns": [3, -1, 2], "ss": ["b", "a", ""], "d": {"a": 1, "b": 0}, "z": None}
# Production rules by type. An uppercase letter in angle brackets is an expression of that type.
GRAMMAR = {
    "N": "i ¦ f ¦ 0 ¦ 3 ¦ -2 ¦ (<N> + <N>) ¦ (<N> - 1) ¦ (<N> * <N>) ¦ (<N> / <N>) ¦ (<N> // <N>) ¦ (<N> % <N>)"
    " ¦ (<I> ** 2) ¦ (-<N>) ¦ abs(<N>) ¦ round(<N>) ¦ round(<N>, 1) ¦ sum(<L>) ¦ min(<L>) ¦ max(<N>, <N>)"
    " ¦ <L>[<I>] ¦ <I> ¦ (<N> if <B> else <N>) ¦ (z or <N>) ¦ <D>.get(<S>, <N>) ¦ sum(<B> for i in <L>)"
    " ¦ max(<L>, key=abs, default=0) ¦ next((i for i in <L> if <B>), 0) ¦ float(<N>)",
    "I": "i ¦ 0 ¦ 1 ¦ -1 ¦ 2 ¦ len(<S>) ¦ len(<L>) ¦ int(<N>) ¦ <S>.find(<S>) ¦ <W>.count(<S>) ¦ len(<D>)",
    "B": "True ¦ False ¦ (<N> < <N>) ¦ (<N> <= <N> < <N>) ¦ (<S> == <S>) ¦ (<L> != <L>) ¦ (<N> in <L>)"
    " ¦ (<S> not in <D>) ¦ (not <L>) ¦ (<B> and <B>) ¦ (<B> or <B>) ¦ (z is None) ¦ any(<B> for i in <L>)"
    " ¦ all(<L>) ¦ <S>.startswith(<S>) ¦ (<S> in <S>) ¦ (<N> in {1, 7}) ¦ bool(<S>)",
    "S": "s ¦ 'a' ¦ ',' ¦ '' ¦ (<S> + <S>) ¦ (<S> * <I>) ¦ <S>.upper() ¦ <S>.strip() ¦ <S>[<I>:<I>] ¦ <S>[::-1]"
    " ¦ str(<N>) ¦ <S>.join(<W>) ¦ <S>.replace(<S>, <S>) ¦ f'{i:03d}|{f:.2f}|{s!r:>{i}}|{z}{ns}' ¦ <W>[<I>]"
    " ¦ <S>.center(<I>) ¦ (<S> or <S>) ¦ <S>.title() ¦ <S>.removeprefix(<S>)",
    "L": "ns ¦ [] ¦ [<N>, <N>] ¦ [*<L>, <N>] ¦ (<L> + <L>) ¦ (<L> * 2) ¦ <L>[<I>:] ¦ sorted(<L>) ¦ list(range(<I>))"
    " ¦ [<N> for i in <L> if <B>] ¦ [i * k for i in <L> for k in <L>]"
    " ¦ sorted(<L>, key=lambda i: <N>, reverse=<B>) ¦ list(<D>.values()) ¦ [i + f for i, f in zip(<L>, <L>)]"
    " ¦ [i for i, s in enumerate(<W>) if s] ¦ list(reversed(<L>))",
    "W": "ss ¦ [<S>] ¦ <S>.split() ¦ <S>.split(',') ¦ sorted(<D>) ¦ [<S> for s in <W>] ¦ sorted(<W>, key=len)"
    " ¦ list(<S>)",
    "D": "d ¦ {} ¦ {<S>: <N>} ¦ {'a': <N>, **<D>} ¦ (<D> | <D>) ¦ {s: <N> for s in <W>}"
    " ¦ {s: i for s, i in <D>.items()}",
}


def generate_expression(rng, kind, depth, type_mix_probability=0.0):
    options = GRAMMAR[rng.choice(list(GRAMMAR)) if rng.random() < type_mix_probability else kind].split(" ¦ ")
    text = rng.choice(options if depth else [option for option in options if option.count("<") == 0])
    for nonterminal in GRAMMAR:
        while f"<{nonterminal}>" in text:
            text = text.replace(
                f"<{nonterminal}>", generate_expression(rng, nonterminal, depth - 1, type_mix_probability), 1
            )
    return text


def evaluate_expression(source, **values):
    return compile_expression(source, values)(**values)


def infer_type(source):
    names = {name: ScopeSymbol(name, name, "input") for name in VALUES}
    report = DiagnosticReport("", [source])
    types = {name: infer_literal_type(value) for name, value in VALUES.items()}
    return TypeInferrer(ValueNode(DocumentNode(source, 1, 1, text=source), names=names), types, report).infer_type(
        parse_expression(source)
    ), report.diagnostics


@pytest.mark.parametrize("kind", GRAMMAR)
def test_expression_matches_python_result_and_inferred_type(kind):
    rng, success_count = random.Random(kind), 0
    for _ in range(300):
        source = generate_expression(rng, kind, 3)
        try:
            expected = eval(source, dict(VALUES))
        except ArithmeticError, LookupError, ValueError:
            with pytest.raises(ExpressionError):
                evaluate_expression(source, **VALUES)
            continue
        success_count += 1
        assert repr(evaluate_expression(source, **VALUES)) == repr(expected), source
        inferred_type, diagnostics = infer_type(source)
        assert not diagnostics, source
        assert jsonschema_rs.is_valid(convert_type_to_schema(inferred_type), expected), source
    assert success_count > 200


@pytest.mark.parametrize("seed", range(3))
def test_fuzzed_expression_raises_only_expression_error(seed):
    rng, rejected_count = random.Random(seed), 0
    tokens = [*"()[]{}:,.*'\"=\\\n\0é#", " for ", " if ", "lambda ", "omit", "**", ".from", "f'{", "1e999", "await "]
    for _ in range(700):
        source = generate_expression(rng, "N", 2, type_mix_probability=0.5)
        if rng.random() < 0.5:
            index = rng.randrange(len(source))
            source = source[:index] + rng.choice(tokens) + source[index + rng.randint(0, 2) :]
        elif rng.random() < 0.7:
            arguments = [generate_expression(rng, "N", 1, type_mix_probability=1) for _ in range(rng.randint(1, 3))]
            method_call = f"({arguments[0]}).{rng.choice(list(METHODS))}({', '.join(arguments[1:])})"
            source = rng.choice([method_call, *[f"{rng.choice(list(FUNCTIONS))}({', '.join(arguments)})"] * 2])
        try:
            compiled = compile_expression(source, VALUES)
            infer_type(source)
            compiled(**VALUES)
        except ExpressionError:
            rejected_count += 1
    assert 200 < rejected_count < 690


@pytest.mark.parametrize(
    "source",
    [
        *("__import__('os')", "open('f')", "eval('1')", "s.format(1)", "s.__class__()", "(lambda: 1)()", "(x := 1)"),
        *("scope", "look_up", "b'x'", "1j", "...", "{1}", "[1 for s.x in ns]", "1 << 2", "len(omit)", "s is 'a'", ""),
        *("(" * 500 + ")" * 500, "-" * 50_000 + "1", "1+" * 5000 + "1", "s" + ".a" * 500, "9" * 5000),
    ],
    ids=lambda source: source[:20],
)
def test_unsupported_syntax_is_rejected_at_compile_time(source):
    with pytest.raises(CompileError):
        compile_expression(source, VALUES)


def test_attribute_access_reads_only_keys():
    assert evaluate_expression("[m.items, m._id, m.from, f'{m.from}.from']", m={"items": 1, "_id": 2, "from": 3}) == [
        1,
        2,
        3,
        "3.from",
    ]
    with pytest.raises(ExpressionError, match='has no key "__class__"; it has a, b'):
        evaluate_expression("d.__class__", **VALUES)


@pytest.mark.parametrize(
    "source",
    [
        *("9**9**9", "'a' * 10**10", "[0] * 10**9", "range(10**12)", "f'{1:999999999999}'", "''.ljust(10**10)"),
        *("[[0] * 10**5] * 10**5", "['a' * 10**7 for i in range(10**5)]", "('a' * 10**6).replace('a', 'b' * 10**6)"),
        *("('a' * 10**6).join(['b'] * 10**5)", "sub('', 'b' * 10**6, 'a' * 10**5)", "round(1, -10**9)"),
        "[[x, x] for x in " * 30 + "[1]" + "]" * 30,
        "[0 for a in range(10**4) for b in range(10**4) for c in range(10**4) if False]",
    ],
    ids=lambda source: source[:30],
)
def test_time_and_size_are_bounded(source):
    with pytest.raises(resource_limits.LimitError):
        compile_expression(source, [], WorkflowLimits(expression_time=0.2))()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (r"lines('a\r\n\n b')", ["a", " b"]),
        (r"findall(r'(\w)=(\d)', 'é=1 b=2')", [["b", "2"]]),
        (r"findall(r'(?P<n>\d+)', 'é 12 é 3')", [{"n": "12"}, {"n": "3"}]),
        (r"[extract('x(.)', 'axb'), extract('q', 'a', None), matches('(a+)+$', 'a' * 9999 + '!')]", ["b", None, False]),
        (r"[sub(r'(\d)', r'<\1>', 'é1é2'), split_on(', *', 'a, b,c')]", ["é<1>é<2>", ["a", "b", "c"]]),
        (r"""[json('```json\n{"a": 1}\n```').a, to_json({'é': [None]})]""", [1, '{"é":[null]}']),
        (r"""[quote('a" OR \\'), url_quote('a/b c'), html_escape('<')]""", [r'"a\" OR \\"', "a%2Fb%20c", "&lt;"]),
        ("[between('a[b]c', '[', ']'), truncate('abcd', 3), from_base64(to_base64('é'))]", ["b", "ab…", "é"]),
        ("group_by([{'a': {'b': 1}}], 'a.b')[1]", [{"a": {"b": 1}}]),
        (
            "[[g, g[True], None in g] for g in [count_by([1, 2], lambda n: n > 1)]]",
            [[{"false": 1, "true": 1}, 1, False]],
        ),
        ("[unique([[1], [1], 2]), flatten([[1], [2]]), chunks([1, 2, 3], 2)]", [[[1], 2], [1, 2], [[1, 2], [3]]]),
        (
            "[dig({'a': [1]}, 'a', 5), pick({'a': 1, 'b': 2}, 'a', 'c'), last([], 0), type_of(null)]",
            [None, {"a": 1}, 0, "null"],
        ),
        (
            "[add_time('2027-01-31', days=1), add_time('2027-01-01T00:30+01:00', hours=-1)]",
            ["2027-02-01", "2026-12-31T22:30:00Z"],
        ),
        ("[days_between('2027-01-01', '2027-01-02T12:00Z'), weekday('2027-01-04')]", [1.5, 0]),
        ("format_date(parse_date('2/1/27 9', '%d/%m/%y %H', 'Europe/Paris'), '%H', 'Asia/Tokyo')", "17"),
    ],
)
def test_builtin_functions_return_expected_values(source, expected):
    assert evaluate_expression(source) == expected


def test_reference_lists_every_function_and_method():
    page = (ROOT / "docs" / "workflows.md").read_text()
    assert [function.usage for function in FUNCTIONS.values() if f"`{function.usage}`" not in page] == []
    assert [name for name in METHODS if f"`.{name}`" not in page] == []
