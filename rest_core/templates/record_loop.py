"""Render a template for many records at once, so that a record needs no render call of its own."""

import copy
from collections.abc import Callable, Iterable
from itertools import repeat
from operator import itemgetter
from typing import Any

from jinja2 import StrictUndefined, nodes

from rest_core.helpers.text import to_text
from rest_core.templates.context import TemplateContext, VariableReference
from rest_core.templates.loops import RESHAPE_FILTER_NAME
from rest_core.templates.sandbox import SANDBOX_ENVIRONMENT, RenderContext, TreeRewriter, compile_rewritten_tree

type RecordLoop = Callable[[list[Any], TemplateContext], list[Any]]
"""Returns a value for each record. It modifies the template context, and may raise any exception."""

_ROWS_VARIABLE = "_rows"


def compile_record_loop(tree: nodes.Template) -> RecordLoop | None:
    """Compile a single-expression template.

    Returns:
        None if the expression does not use `record`, or its value would differ inside a loop.
    """
    has_loop_variable = any(node.name == "loop" for node in tree.find_all(nodes.Name))
    reads_context = any(node.name == RESHAPE_FILTER_NAME for node in tree.find_all(nodes.Filter))
    tree = copy_tree(tree)
    rewriter = TreeRewriter(tree, ())
    output: Any = rewriter.visit(tree.body[0])
    record_references = {
        name: reference for name, reference in rewriter.references.items() if reference.root == "record"
    }
    if has_loop_variable or reads_context or not record_references:
        return None

    target = nodes.Tuple([nodes.Name(name, "store") for name in record_references], "store")
    loop = nodes.For(target, nodes.Name(_ROWS_VARIABLE, "load"), [nodes.Output(output.nodes[:1])], [], None, False)
    render_root = compile_rewritten_tree(nodes.Template([loop]))

    def evaluate_records(records: list[Any], template_context: TemplateContext) -> list[Any]:
        columns = [reference.resolve_for_each(records, template_context) for reference in record_references.values()]
        loop_context: Any = {**template_context, _ROWS_VARIABLE: zip(*columns, strict=True)}
        segments = render_root(RenderContext(rewriter.references, rewriter.subexpressions, loop_context))
        return list(map(itemgetter(0), segments))

    return evaluate_records


def render_simple_segments(
    segments: list[str | VariableReference],
    records: list[Any],
    template_context: TemplateContext,
    *,
    is_single_expression: bool,
) -> list[Any]:
    """Implement `RecordLoop` for a template of only literal text and references, one segment at a time."""
    columns: list[Iterable[str]] = []
    for segment in segments:
        if isinstance(segment, str):
            columns.append(repeat(segment, len(records)))
            continue
        if segment.root == "record":
            values = segment.resolve_for_each(records, template_context)
        else:
            values = [segment.resolve_required(template_context)] * len(records)
        value_types = set(map(type, values))
        if StrictUndefined in value_types:
            raise LookupError(f"`{segment}` is undefined")
        if is_single_expression:
            return values
        columns.append(values if value_types == {str} else map(to_text, values))
    return list(map("".join, zip(*columns, strict=True)))


def copy_tree(tree: nodes.Template) -> nodes.Template:
    """Copy the nodes of `tree`, but not the environment that they refer to."""
    return copy.deepcopy(tree, {id(SANDBOX_ENVIRONMENT): SANDBOX_ENVIRONMENT})
