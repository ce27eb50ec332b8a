"""Model formulas as data. formulaic expands the operators between terms, and nothing is evaluated as code.

An expression is a tuple: ("variable", index), ("number", value), or a key of `OPERATIONS` and its operands.
"""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
lazy import formulaic

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats

type Expression = tuple[Any, ...]

_FUNCTIONS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
_OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
OPERATIONS = {name: getattr(np, name) for name in (*_FUNCTIONS, *_OPERATORS.values(), "equal")}

MAX_DEGREE = 10
NO_OFFSET: Expression = ("number", 0.0)

# A number, a function with its parenthesis, a quoted name or a plain one. As in R, a name may contain dots.
_TOKEN = re.compile(
    r"(?P<other>\.?\d[\w.]*)|(?:np\.)?(?P<function>[\w.]+)\s*\(|`(?P<quoted>(?:[^`]|``)+)`|(?P<plain>\w[\w.]*)"
)
_PLACEHOLDER = re.compile(r"\bv(\d+)\b")
_RESPONSE = re.compile(r"v0|log\(v0\)|cbind\(v0,v1\)")


class FormulaFactor(NamedTuple):
    """One factor of a term. With a `degree`, it stands for the orthogonal polynomials of its expression."""

    name: str
    expression: Expression
    degree: int = 0


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Expressions refer to `variables` by index, and those of the response come first.

    response_function: "log", "cbind" or "".
    terms: products of factors; the intercept has none.
    categorical, numeric: the variables inside C(), and those inside any other function.
    """

    text: str
    variables: tuple[str, ...]
    response_function: str
    terms: tuple[tuple[FormulaFactor, ...], ...]
    offset: Expression
    categorical: frozenset[int]
    numeric: frozenset[int]


def evaluate_expression(expression: Expression, values: Floats) -> Any:
    """The expression for each row of `values`, or a scalar if it has no variable."""
    operation, *operands = expression
    if operation == "variable":
        return values[:, int(operands[0])]
    if operation == "number":
        return np.float64(float(operands[0]))
    function = OPERATIONS[operation]
    if len(operands) != function.nin:  # NumPy would write to a further operand
        raise ValueError(f"{operation} takes {function.nin} operands, not {len(operands)}")
    return function(*(evaluate_expression(operand, values) for operand in operands)).astype(float, copy=False)


def parse_formula(text: str, fixed: Formula | None = None) -> Formula:
    """Parse "response ~ terms". Given the `fixed` effects, parse terms alone and extend their variables."""
    if not isinstance(text, str):
        raise InputError(f"A formula is a string such as 'y ~ x', not {text!r}.")
    return _parse_text(text, fixed)


@lru_cache(maxsize=64)
def _parse_text(text: str, fixed: Formula | None) -> Formula:
    parser = _Parser(text, list(fixed.variables) if fixed else [])
    left, _, right = _TOKEN.sub(parser.replace_name, text).replace("^", "**").rpartition("~")
    left = "".join(left.split())
    if fixed and left:
        raise parser.make_error("random effects have no response, so write terms alone, such as '1 + time'")
    if not fixed and not _RESPONSE.fullmatch(left):
        raise parser.make_error(
            "it must start with a response and ~. The response is a column, log(column) or "
            "cbind(successes, failures). Put a name with spaces or symbols in `backticks`"
        )
    response_function = fixed.response_function if fixed else left.rpartition("(")[0]
    for index in map(int, _PLACEHOLDER.findall(right)):
        if index <= (response_function == "cbind"):
            raise parser.make_error(f"the response {parser.variables[index]!r} is also a predictor")
    terms = parser.parse_terms(right)
    if not terms:
        raise parser.make_error("it has no term, and no intercept")
    if both := parser.categorical & parser.numeric:
        raise parser.make_error(f"{parser.variables[min(both)]!r} is both a number and inside C()")
    kinds = frozenset(parser.categorical), frozenset(parser.numeric)
    return Formula(text, tuple(parser.variables), response_function, terms, parser.offset, *kinds)


class _Parser:
    """Names become the placeholders v0, v1, …, so that formulaic and `ast` see no column name."""

    def __init__(self, text: str, variables: list[str]) -> None:
        self.text = text
        self.variables = variables
        self.offset = NO_OFFSET
        self.categorical: set[int] = set()
        self.numeric: set[int] = set()

    def make_error(self, cause: str) -> InputError:
        return InputError(f"Cannot use the formula {self.text!r}: {cause}.")

    def replace_name(self, match: re.Match[str]) -> str:
        if match["function"]:
            return f"{match['function']}("
        if match["other"]:
            return match["other"]
        name = match["plain"] or match["quoted"].replace("``", "`")
        if name not in self.variables:
            self.variables.append(name)
        return f"v{self.variables.index(name)}"

    def _restore_names(self, code: str) -> str:
        return _PLACEHOLDER.sub(lambda match: self.variables[int(match[1])], code)

    def parse_terms(self, code: str) -> tuple[tuple[FormulaFactor, ...], ...]:
        if "|" in code:
            raise self.make_error(
                "it has a |. Give the subject and the random effects as options of their own"
            )
        if set(code) & set("~`'\""):
            raise self.make_error("it has a second ~, a quotation mark or an unmatched backtick")
        try:
            tokens = [token.token for token in formulaic.parser.algos.tokenize(code)]
            for index in (index for index, token in enumerate(tokens) if token == "**"):
                # Between terms ** forms interactions, so x**2 would silently be x.
                if tokens[index - 1] != ")" or tokens[index + 1 : index + 2] not in (["2"], ["3"]):
                    raise self.make_error("write a power as I(x**2) or poly(x, 2)")
            expanded = [
                [ast.parse(factor.expr, mode="eval").body for factor in term.factors if factor.expr != "1"]
                for term in formulaic.Formula(code)
            ]
        except (formulaic.errors.FormulaicError, SyntaxError) as error:
            raise self.make_error(
                "it is not valid. Name each predictor, join terms with + - * / or :, and put a name with spaces or "
                "symbols in `backticks`"
            ) from error
        terms = []
        for nodes in expanded:
            match nodes:
                case [ast.Call(ast.Name("offset"), [argument], [])]:
                    self.offset = ("add", self.offset, self._convert_expression(argument))
                case _:
                    terms.append(tuple(map(self._convert_factor, nodes)))
        return tuple(terms)

    def _convert_factor(self, node: ast.expr) -> FormulaFactor:
        name = self._restore_names(ast.unparse(node))
        match node:
            case ast.Name(placeholder) if _PLACEHOLDER.fullmatch(placeholder):
                return FormulaFactor(name, ("variable", int(placeholder[1:])))
            case ast.Call(ast.Name("C"), [ast.Name() as argument], []):
                factor = self._convert_factor(argument)
                self.categorical.add(factor.expression[1])
                return factor
            case ast.Call(ast.Name("poly"), [argument, ast.Constant(int(degree))], []):
                if not 1 <= degree <= MAX_DEGREE:
                    raise self.make_error(f"the degree of {name} must be from 1 to {MAX_DEGREE}")
                return FormulaFactor(name, self._convert_expression(argument), degree)
        return FormulaFactor(name, self._convert_expression(node))

    def _convert_expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(placeholder) if _PLACEHOLDER.fullmatch(placeholder):
                self.numeric.add(int(placeholder[1:]))
                return ("variable", int(placeholder[1:]))
            case ast.Constant(int(value) | float(value)) if value < 1e300:
                return ("number", float(value))
            case ast.UnaryOp(ast.USub(), operand):
                return ("subtract", ("number", 0.0), self._convert_expression(operand))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return (_OPERATORS[type(operator)], *map(self._convert_expression, (left, right)))
            case ast.Call(ast.Name("I"), [argument], []):
                return self._convert_expression(argument)
            case ast.Call(ast.Name(function), [argument], []) if function in _FUNCTIONS:
                return (function, self._convert_expression(argument))
        raise self.make_error(
            f"{self._restore_names(ast.unparse(node))} is not supported. There are C(x), poly(x, degree), "
            f"offset(x), I() with + - * / **, and the functions {', '.join(_FUNCTIONS)}"
        )
