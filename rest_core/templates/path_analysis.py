"""Finds the expressions in a `path` template that select a resource."""

import copy
from collections.abc import Collection, Sequence
from typing import NamedTuple

from jinja2 import nodes

from rest_core.helpers.text import to_text
from rest_core.templates.context import TemplateContext, VariableReference
from rest_core.templates.flags import parse_with_flags
from rest_core.templates.sandbox import SANDBOX_ENVIRONMENT, SegmentGenerator, compile_syntax_tree


class PathExpression(NamedTuple):
    """A compiled expression that is derived from a `path` template."""

    generate_segments: SegmentGenerator

    def evaluate(self, template_context: TemplateContext) -> object:
        """Return the expression's value. The whole template must have rendered with `template_context` before."""
        return next(self.generate_segments(template_context))[0]


def compile_resource_id(
    source: str, variable_names: Collection[str], flags: Collection[VariableReference]
) -> PathExpression | None:
    """Compile an expression for the last identifier that the path template `source` can contain.

    For `/users{% if before.id %}/{{ before.id }}{% endif %}`, the expression is `before.id if before.id else none`.
    It is null or empty exactly when the path renders as that of the enclosing collection.

    Args:
        source: The `path` setting.
        variable_names: The variables that identifiers come from.
        flags: The references that the path's `if` reads as booleans.

    Returns:
        The expression, or None if the path has no identifier, or has a loop or another unsupported statement.
    """
    parsed_path = _parse_path(parse_with_flags(source, flags), variable_names)
    if parsed_path is None:
        return None
    identifier = _find_last_identifier(parsed_path.path_nodes, parsed_path.variable_names)
    if identifier is None and _has_only_conditional_values(parsed_path.query_nodes):
        identifier = _find_last_identifier(parsed_path.query_nodes, parsed_path.variable_names)
    if identifier is None:
        return None
    return _compile_expression(parsed_path.assignments, identifier)


def compile_query_values(
    source: str, variable_names: Collection[str], flags: Collection[VariableReference]
) -> list[PathExpression]:
    """Compile each expression after the `?` of a path template that uses `variable_names` and has no `default`."""
    parsed_path = _parse_path(parse_with_flags(source, flags), variable_names)
    if parsed_path is None:
        return []
    expressions = []
    for node in _flatten_nodes(parsed_path.query_nodes, nodes.Concat):
        if not isinstance(node, nodes.Expr) or not _uses_variable(node, parsed_path.variable_names):
            continue
        if not any(child.name in ("default", "d") for child in _find_nodes(node, nodes.Filter)):
            expressions.append(node)
    return [_compile_expression(_parse_assignments(source), expression) for expression in expressions]


class _ParsedPath(NamedTuple):
    """The top-level nodes of a path template.

    Attributes:
        assignments: The `{% set %}` statements.
        path_nodes: The output before the first unconditional `?`.
        query_nodes: The remaining output.
        variable_names: The identifying variables, including the names that are assigned from them.
    """

    assignments: list[nodes.Node]
    path_nodes: list[nodes.Node]
    query_nodes: list[nodes.Node]
    variable_names: set[str]


def _parse_path(tree: nodes.Template, variable_names: Collection[str]) -> _ParsedPath | None:
    parsed_path = _ParsedPath([], [], [], set(variable_names))
    for node in _flatten_nodes(tree.body, nodes.Output):
        if isinstance(node, nodes.Assign):
            parsed_path.assignments.append(node)
            if _uses_variable(node.node, parsed_path.variable_names):
                parsed_path.variable_names.update(name.name for name in _find_nodes(node.target, nodes.Name))
        elif not all(isinstance(child, (nodes.If, nodes.Output)) for child in _find_nodes(node, nodes.Stmt)):
            return None
        elif parsed_path.query_nodes or (isinstance(node, nodes.TemplateData) and "?" in node.data):
            parsed_path.query_nodes.append(node)
        else:
            parsed_path.path_nodes.append(node)
    return parsed_path


def _parse_assignments(source: str) -> list[nodes.Node]:
    """Return new nodes for the `{% set %}` statements of `source`, because compiling a node modifies it."""
    return [node for node in SANDBOX_ENVIRONMENT.parse(source).body if isinstance(node, nodes.Assign)]


def _has_only_conditional_values(sequence: Sequence[nodes.Node]) -> bool:
    """Return whether every value in `sequence` is inside an `{% if %}`."""
    return all(isinstance(node, (nodes.TemplateData, nodes.If)) for node in sequence)


def _find_last_identifier(sequence: Sequence[nodes.Node], variable_names: set[str]) -> nodes.Expr | None:
    """Return an expression for the identifier in the last node of `sequence` that can render one."""
    for node in reversed(_flatten_nodes(sequence, nodes.Output)):
        identifier = _find_identifier(node, variable_names)
        if identifier is not None:
            return identifier
    return None


def _find_identifier(node: nodes.Node, variable_names: set[str]) -> nodes.Expr | None:
    match node:
        case nodes.If():
            return _find_conditional_identifier(node.test, node.body, _get_else_nodes(node), variable_names)
        case nodes.CondExpr():
            else_nodes = [node.expr2] if node.expr2 else []
            return _find_conditional_identifier(node.test, [node.expr1], else_nodes, variable_names)
        case nodes.Or():
            test = copy.deepcopy(node.left, {id(SANDBOX_ENVIRONMENT): SANDBOX_ENVIRONMENT})  # Compiling modifies it.
            return _find_conditional_identifier(test, [node.left], [node.right], variable_names)
        case nodes.Concat():
            return _find_last_identifier(node.nodes, variable_names)
        case nodes.Add():
            return _find_last_identifier([node.left, node.right], variable_names)
        case nodes.Filter(name="safe", node=nodes.Expr() as operand):
            return _find_identifier(operand, variable_names)
        case nodes.Expr() if _uses_variable(node, variable_names):
            return node
    return None


def _find_conditional_identifier(
    test: nodes.Node, then_nodes: Sequence[nodes.Node], else_nodes: Sequence[nodes.Node], variable_names: set[str]
) -> nodes.Expr | None:
    """Return an expression that is null in a branch without an identifier.

    If no branch adds a path segment, as in `{{ record.locale or 'en' }}`, a constant counts as an identifier.
    """
    branches = [then_nodes, else_nodes]
    identifiers = [_find_last_identifier(branch, variable_names) for branch in branches]
    if all(identifier is None for identifier in identifiers):
        return None

    literal_text = _get_literal_text([*then_nodes, *else_nodes])
    adds_segment = "/" in literal_text or "?" in literal_text
    values = []
    for branch, identifier in zip(branches, identifiers, strict=True):
        if identifier is None:
            identifier = nodes.Const(None) if adds_segment else _build_text_expression(branch)
        values.append(identifier)
    return nodes.CondExpr(test, *values)


def _build_text_expression(branch: Sequence[nodes.Node]) -> nodes.Expr:
    """Return an expression for the text that `branch` renders outside any nested `if`."""
    operands: list[nodes.Expr] = [nodes.Const("")]
    for node in _flatten_nodes(branch, nodes.Output):
        if isinstance(node, nodes.TemplateData):
            operands.append(nodes.Const(node.data))
        elif isinstance(node, nodes.Expr):
            operands.append(node)
    return nodes.Concat(operands)


def _get_else_nodes(node: nodes.If) -> list[nodes.Node]:
    """Return the `else` branch, in which each `elif` is a nested `if`."""
    else_nodes = node.else_
    for elif_node in reversed(node.elif_):
        else_nodes = [nodes.If(elif_node.test, elif_node.body, [], else_nodes)]
    return else_nodes


def _get_literal_text(sequence: Sequence[nodes.Node]) -> str:
    literals = []
    for node in sequence:
        literals += [child.data for child in _find_nodes(node, nodes.TemplateData)]
        literals += [to_text(child.value) for child in _find_nodes(node, nodes.Const)]
    return "".join(literals)


def _uses_variable(node: nodes.Node, variable_names: set[str]) -> bool:
    return any(name.name in variable_names for name in _find_nodes(node, nodes.Name))


def _flatten_nodes(sequence: Sequence[nodes.Node], node_type: type[nodes.Output | nodes.Concat]) -> list[nodes.Node]:
    """Replace each node of `node_type` in `sequence` with its children."""
    flattened: list[nodes.Node] = []
    for node in sequence:
        if isinstance(node, node_type):
            flattened += node.nodes
        else:
            flattened.append(node)
    return flattened


def _find_nodes[NodeT: nodes.Node](node: nodes.Node, node_type: type[NodeT]) -> list[NodeT]:
    """Return the nodes of `node_type` among `node` and its descendants."""
    descendants = list(node.find_all(node_type))
    if isinstance(node, node_type):
        return [node, *descendants]
    return descendants


def _compile_expression(assignments: list[nodes.Node], expression: nodes.Expr) -> PathExpression:
    tree = nodes.Template([*assignments, nodes.Output([expression])])
    generate_segments, _ = compile_syntax_tree(tree)
    return PathExpression(generate_segments)
