"""Compile templates in a Jinja sandbox that yields typed values instead of strings.

The syntax tree is rewritten before compilation. Each chain such as `record.owner.id` becomes a
`VariableReference`, and internal filters, whose names start with `_`, implement the custom semantics.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC
from decimal import Decimal
from functools import reduce
from operator import is_
from types import GeneratorType
from typing import Any, override

import jinja2
from jinja2 import nodes
from jinja2.nativetypes import NativeCodeGenerator
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing
from jinja2.visitor import NodeTransformer

from rest_core.helpers.booleans import is_true_flag
from rest_core.helpers.text import to_text
from rest_core.templates.comparisons import EQUALITY_FILTERS, ORDERING_COMPARISONS, MembershipIndex, OrderingComparison
from rest_core.templates.context import (
    TIMEZONE_CONTEXT_KEY,
    TemplateContext,
    VariableReference,
    get_field,
    require_defined,
    require_known_field,
)
from rest_core.templates.filters import FILTERS, generate_uuid
from rest_core.templates.loops import DEFAULT_ITEM_NAME, RESHAPE_FILTER_NAME, render_items
from rest_core.templates.operators import FLAG_FILTER_NAME, TRUTHINESS_FILTER_NAME, is_truthy

type RenderedSegment = str | tuple[Any]
"""A template's literal text, or the value of an expression wrapped in a 1-tuple, which is cheap to create."""

type SegmentGenerator = Callable[[TemplateContext], Iterator[RenderedSegment]]

_LIST_LIKE_TYPES = frozenset({range, GeneratorType, type({}.keys()), type({}.values()), type({}.items())})
# The variables whose values are the same for many records, and are never modified in place.
_INVARIANT_VARIABLES = frozenset({"vars", "env", "secrets", "parent", "each", "before", "body"})


def _to_serializable(value: Any) -> Any:
    """Convert an iterable to a list, and reject undefined values and functions."""
    if callable(value):
        require_defined(value)  # `Undefined` is callable too, and has a more specific error.
        raise TypeError("a function must be called with parentheses, as in `uuid()`")
    if type(value) in _LIST_LIKE_TYPES:
        return list(value)
    return value


def _join_segments(segments: Iterable[RenderedSegment]) -> str:
    return "".join(segment if isinstance(segment, str) else to_text(segment[0]) for segment in segments)


class _SandboxEnvironment(ImmutableSandboxedEnvironment):
    """A sandbox in which a missing field is null, `a.b` never finds a method, and division is exact."""

    code_generator_class = NativeCodeGenerator
    concat = staticmethod(_join_segments)
    intercepted_binops = frozenset({"/"})

    @override
    def getitem(self, obj: Any, argument: Any) -> Any:
        if obj is None:
            return None
        try:
            return get_field(obj, argument)
        except LookupError:
            return None

    @override
    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    @override
    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Divide as Decimals, because a float cannot be combined with the Decimals in records."""
        if isinstance(left, int):
            left = Decimal(left)
        return left / right

    def get_method(self, obj: Any, name: str) -> Any:
        """Look up a method for a call, subject to the sandbox's rules. Any method of null returns null."""
        if obj is None:
            return lambda *_, **__: None
        return super().getattr(obj, name)


def _build_ordering_filter(compare: OrderingComparison) -> Callable[..., bool]:
    """Return a filter that calls `compare` with the time zone of the template context."""

    @jinja2.pass_context
    def compare_operands(context: RenderContext, left: Any, right: Any) -> bool:
        return compare(left, right, context.template_context.get(TIMEZONE_CONTEXT_KEY, UTC))

    return compare_operands


@jinja2.pass_context
def _reshape_items(
    context: RenderContext, items: Any, expression_index: int, item_name: str, local_variables: Any
) -> Any:
    """Implement the filter `reshape`, with the arguments that `TreeRewriter.visit_Filter` gives it."""
    template_context = context.template_context | local_variables
    return render_items(items, item_name, template_context, context.subexpressions[expression_index].evaluate)


def _create_environment() -> _SandboxEnvironment:
    environment = _SandboxEnvironment(
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        comment_start_string="{#\0",  # Disable comments: `{#` can occur in a password or a query.
        optimized=False,
    )
    environment.globals["uuid"] = generate_uuid
    environment.tests["none"] = lambda value: require_known_field(value) is None
    environment.filters.update(FILTERS)
    environment.filters.update(EQUALITY_FILTERS)
    for name, compare in ORDERING_COMPARISONS.items():
        environment.filters[name] = _build_ordering_filter(compare)
    environment.filters.update(
        {
            # `pass_context` prevents Jinja from evaluating a filter of a constant at compile time.
            "_value": jinja2.pass_context(lambda _, value: (_to_serializable(value),)),
            "_method": jinja2.pass_context(lambda _, value, name: environment.get_method(value, name)),
            "_decimal": jinja2.pass_context(lambda _, text: Decimal(text)),
            "_container": jinja2.pass_context(lambda context, index: context.get_container(index)),
            "_text": lambda value: to_text(_to_serializable(value)),
            RESHAPE_FILTER_NAME: _reshape_items,
            "_data": _to_serializable,
            FLAG_FILTER_NAME: lambda value: is_true_flag(_to_serializable(value)),
            TRUTHINESS_FILTER_NAME: lambda value: is_truthy(_to_serializable(value)),
        }
    )
    return environment


SANDBOX_ENVIRONMENT = _create_environment()
_JINJA_BUILTIN_NAMES = frozenset({*SANDBOX_ENVIRONMENT.globals, "loop", "caller", "varargs", "kwargs"})


def compile_syntax_tree(
    tree: nodes.Template, loop_variables: Collection[str] = ()
) -> tuple[SegmentGenerator, list[VariableReference]]:
    """Compile a parsed template. `tree` is modified.

    `loop_variables` are the names that enclosing loops define. They are not returned as references.

    Returns:
        A function that yields the rendered segments, and the template's variable references.
    """
    rewriter = TreeRewriter(tree, loop_variables)
    render_root = compile_rewritten_tree(rewriter.visit(tree))
    references = rewriter.references
    subexpressions = rewriter.subexpressions

    def generate_segments(template_context: TemplateContext) -> Iterator[RenderedSegment]:
        return render_root(RenderContext(references, subexpressions, template_context))

    return generate_segments, list(references.values())


def compile_rewritten_tree(tree: Any) -> Callable[[Context], Iterator[Any]]:
    """Compile the result of `TreeRewriter` to a function of a `RenderContext`."""
    return SANDBOX_ENVIRONMENT.from_string(tree.set_lineno(1).set_environment(SANDBOX_ENVIRONMENT)).root_render_func


def parse_variable_reference(node: nodes.Node) -> VariableReference | None:
    """Convert a variable followed by constant keys to a reference. Return None for any other node."""
    if isinstance(node, nodes.Name):
        if node.ctx != "load" or node.name in _JINJA_BUILTIN_NAMES:
            return None
        return VariableReference(node.name, ())

    if isinstance(node, nodes.Getattr):
        key = node.attr
    elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        key = node.arg.value
    else:
        return None

    container = parse_variable_reference(node.node)
    if container is None:
        return None
    return VariableReference(container.root, (*container.path, key))


class _Subexpression:
    """A part of a template that is compiled separately, so that a filter can decide when to evaluate it.

    Attributes:
        references: The variable references of the expression.
    """

    def __init__(self, expression: nodes.Expr, loop_variables: Collection[str] = ()) -> None:
        tree = nodes.Template([nodes.Output([expression])])
        self._generate_segments, self.references = compile_syntax_tree(tree, loop_variables)

    def evaluate(self, template_context: TemplateContext) -> Any:
        """Return the value of the expression."""
        [segment] = self._generate_segments(template_context)
        return segment[0]


class _CachedContainer(_Subexpression):
    """The right operand of `in`, which is evaluated and indexed again only when a variable that it uses changes."""

    def __init__(self, expression: nodes.Expr) -> None:
        super().__init__(expression)
        # The values of `references`, and the resulting container. It is one attribute, because threads share it.
        self._cache_entry: tuple[list[Any], Any] | None = None

    @override
    def evaluate(self, template_context: TemplateContext) -> Any:
        """Return the value of the operand, with a list converted to a `MembershipIndex`."""
        inputs = [reference.resolve(template_context) for reference in self.references]
        cache_entry = self._cache_entry
        if cache_entry and all(map(is_, inputs, cache_entry[0])):
            return cache_entry[1]

        container = super().evaluate(template_context)
        if isinstance(container, (list, tuple)):
            container = MembershipIndex(container)
        self._cache_entry = (inputs, container)
        return container


class TreeRewriter(NodeTransformer):
    """Rewrites a syntax tree to use variable references and the internal filters.

    Attributes:
        references: Maps each generated variable name to the reference that it replaces.
        subexpressions: The arguments of `reshape`, and the right operands of `in` that are the same for many records.
    """

    def __init__(self, tree: nodes.Template, loop_variables: Collection[str]) -> None:
        self.references: dict[str, VariableReference] = {}
        self.subexpressions: list[_Subexpression] = []
        assigned_names = {node.name for node in tree.find_all(nodes.Name) if node.ctx != "load"}
        macro_names = {macro.name for macro in tree.find_all(nodes.Macro)}
        self._local_names = assigned_names | macro_names | set(loop_variables)

    def visit_Name(self, node: nodes.Node) -> nodes.Node:
        """Replace a reference with a generated variable, which `RenderContext` resolves."""
        reference = parse_variable_reference(node)
        if reference is None or reference.root in self._local_names:
            return self.generic_visit(node)
        return nodes.Name(self._add_reference(reference), "load")

    visit_Getattr = visit_Name
    visit_Getitem = visit_Name

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        """Resolve `b` in `a.b()` as a method, not as a field."""
        callee = node.node
        if isinstance(callee, nodes.Getattr):
            node.node = _build_filter_node(callee.node, "_method", nodes.Const(callee.attr))
        return self.generic_visit(node)

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        """Compile the argument of `reshape` separately, because it is evaluated for each item."""
        if node.name != RESHAPE_FILTER_NAME or node.node is None:
            return self.generic_visit(node)
        match node.args, node.kwargs:
            case [expression], []:
                item_name = DEFAULT_ITEM_NAME
            case [expression, nodes.Const(value=str(name))], []:
                item_name = name
            case _:
                raise ValueError("`reshape` takes an expression, and optionally the quoted name of its item variable")

        used_names = {name_node.name for name_node in nodes.Output([expression]).find_all(nodes.Name)}
        outer_names = sorted(used_names & self._local_names - {item_name})
        local_variables = nodes.Dict([nodes.Pair(nodes.Const(name), nodes.Name(name, "load")) for name in outer_names])
        items = self.visit(node.node)
        index = self._add_subexpression(_Subexpression(expression, [item_name, *outer_names]))
        return _build_filter_node(items, RESHAPE_FILTER_NAME, index, nodes.Const(item_name), local_variables)

    def visit_Const(self, node: nodes.Const) -> nodes.Node:
        """Convert a float literal to a Decimal."""
        if isinstance(node.value, float):
            return _build_filter_node(nodes.Const(repr(node.value)), "_decimal")
        return node

    def visit_CondExpr(self, node: nodes.CondExpr) -> nodes.Node:
        """Make a missing `else` null instead of undefined."""
        if node.expr2 is None:
            node.expr2 = nodes.Const(None)
        return self.generic_visit(node)

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        """Replace each comparison with its filter. `a < b < c` becomes `a < b and b < c`."""
        comparisons: list[nodes.Expr] = []
        left = self.visit(node.expr)
        for operand in node.ops:
            is_membership_test = operand.op in ("in", "notin") and operand is node.ops[-1]
            if is_membership_test and self._is_invariant(operand.expr):
                right = _build_filter_node(self._add_subexpression(_CachedContainer(operand.expr)), "_container")
            else:
                right = self.visit(operand.expr)
            comparisons.append(_build_filter_node(left, f"_{operand.op}", right))
            left = right
        return reduce(nodes.And, comparisons)

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        """Format the operands of `~` with `to_text`."""
        return nodes.Concat([self._visit_with_filter(operand, "_text") for operand in node.nodes])

    def visit_List(self, node: nodes.List) -> nodes.Node:
        """Make the items of a list literal serializable."""
        return nodes.List([self._visit_with_filter(item, "_data") for item in node.items])

    def visit_Tuple(self, node: nodes.Tuple) -> nodes.Node:
        """Make the items of a tuple literal serializable."""
        if node.ctx != "load":
            return node
        return nodes.Tuple([self._visit_with_filter(item, "_data") for item in node.items], "load")

    def visit_Pair(self, node: nodes.Pair) -> nodes.Node:
        """Make the values of a dict literal serializable."""
        return nodes.Pair(self.visit(node.key), self._visit_with_filter(node.value, "_data"))

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        """Wrap the value of each `{{ … }}` in a 1-tuple, to distinguish it from literal text."""
        children: list[nodes.Node] = []
        for child in node.nodes:
            if isinstance(child, nodes.TemplateData):
                children.append(child)
            else:
                children.append(self._visit_with_filter(child, "_value"))
        return nodes.Output(children)

    def _visit_with_filter(self, node: nodes.Node, filter_name: str) -> nodes.Filter:
        return _build_filter_node(self.visit(node), filter_name)

    def _add_reference(self, reference: VariableReference) -> str:
        """Register `reference`, and return the name of its generated variable."""
        name = f"_lookup{len(self.references)}"
        self.references[name] = reference
        return name

    def _is_invariant(self, expression: nodes.Expr) -> bool:
        """Return whether the value of `expression` depends only on `_INVARIANT_VARIABLES`."""
        tree = nodes.Output([expression])  # `find_all` omits the node on which it is called.
        variable_names = {node.name for node in tree.find_all(nodes.Name)}
        is_random = any(node.name == "random" for node in tree.find_all(nodes.Filter))
        return variable_names <= _INVARIANT_VARIABLES - self._local_names and not is_random

    def _add_subexpression(self, subexpression: _Subexpression) -> nodes.Const:
        """Register `subexpression` and its references, and return its index."""
        for reference in subexpression.references:
            self._add_reference(reference)
        self.subexpressions.append(subexpression)
        return nodes.Const(len(self.subexpressions) - 1)


class RenderContext(Context):
    """A minimal Jinja context. The default one copies every variable, which takes longer than most templates."""

    name = None
    environment = SANDBOX_ENVIRONMENT
    eval_ctx = nodes.EvalContext(SANDBOX_ENVIRONMENT)

    def __init__(
        self,
        references: dict[str, VariableReference],
        subexpressions: list[_Subexpression],
        template_context: TemplateContext,
    ) -> None:
        self._references = references
        self.subexpressions = subexpressions
        self.template_context = template_context
        self.vars = {}
        self.exported_vars = set()

    def get_container(self, index: int) -> Any:
        """Evaluate the `_CachedContainer` at `index`."""
        return self.subexpressions[index].evaluate(self.template_context)

    @override
    def resolve_or_missing(self, key: str) -> Any:
        if key in self._references:
            return self._references[key].resolve(self.template_context)
        if key in self.template_context:
            return self.template_context[key]  # type: ignore[literal-required]
        return SANDBOX_ENVIRONMENT.globals.get(key, missing)


def _build_filter_node(value: nodes.Node, filter_name: str, *arguments: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, filter_name, list(arguments), [], None, None)
