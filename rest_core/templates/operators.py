"""The semantics of truthiness in templates."""

from collections.abc import Callable
from typing import Any

lazy from jinja2 import nodes

TRUTHINESS_FILTER_NAME = "_true"
FLAG_FILTER_NAME = "_flag"
_FALSY_STRINGS = frozenset({"", "false", "0"})

type _OperandPredicate = Callable[[nodes.Expr], bool]


def is_truthy(value: Any) -> bool:
    """Convert a condition's value to a boolean. The strings `false` and `0` are false."""
    if isinstance(value, str):
        return value.strip().lower() not in _FALSY_STRINGS
    return bool(value)


def filter_boolean_operands(tree: nodes.Template, filter_name: str) -> None:
    """Rewrite a single-expression template to apply a filter to each operand of `and`, `or` and `not`."""
    output: Any = tree.body[0]
    output.nodes[0] = _wrap_boolean_operands(output.nodes[0], filter_name, lambda operand: True)


def filter_branch_tests(
    tree: nodes.Template, filter_name: str, is_selected: _OperandPredicate = lambda operand: True
) -> None:
    """Rewrite a template to apply a filter to the operands in the test of each `if` that satisfy `is_selected`."""
    branches: list[Any] = list(tree.find_all((nodes.If, nodes.CondExpr)))
    for branch in branches:
        branch.test = _wrap_boolean_operands(branch.test, filter_name, is_selected)


def _wrap_boolean_operands(node: nodes.Expr, filter_name: str, is_selected: _OperandPredicate) -> nodes.Expr:
    if isinstance(node, (nodes.And, nodes.Or)):
        left = _wrap_boolean_operands(node.left, filter_name, is_selected)
        right = _wrap_boolean_operands(node.right, filter_name, is_selected)
        return type(node)(left, right)
    if isinstance(node, nodes.Not):
        return nodes.Not(_wrap_boolean_operands(node.node, filter_name, is_selected))
    if isinstance(node, nodes.Compare) or not is_selected(node):
        return node
    return nodes.Filter(node, filter_name, [], [], None, None)
