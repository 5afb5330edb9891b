"""Compile, inspect and render templates, singly or nested in mappings and lists."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

lazy import jinja2
lazy from jinja2 import nodes

from rest_core.errors import EmptyTemplateValueError, RestError, TemplateError, format_suggestion
from rest_core.helpers.booleans import is_true_flag
from rest_core.helpers.text import to_text
from rest_core.templates.context import PlaceholderValue, TemplateContext, VariableReference
from rest_core.templates.dotted_names import parse_dotted_names
from rest_core.templates.loops import Loop, parse_loop, render_items
from rest_core.templates.operators import (
    FLAG_FILTER_NAME,
    TRUTHINESS_FILTER_NAME,
    filter_boolean_operands,
    filter_branch_tests,
    is_truthy,
)
lazy from rest_core.templates.flags import parse_with_flags
lazy from rest_core.templates.record_loop import RecordLoop, compile_record_loop, copy_tree, render_simple_segments
lazy from rest_core.templates.sandbox import (
    SANDBOX_ENVIRONMENT,
    RenderedSegment,
    compile_syntax_tree,
    parse_variable_reference,
)

type RenderFunction = Callable[[TemplateContext], Any]


class Template:
    """A compiled template. Create one with `compile_template`. A string with no Jinja syntax is a valid template.

    Attributes:
        source: The template's source text.
        references: The variable references, in source order.
        root_variables: The names of the top-level variables that the template uses.
        simple_segments: The literal strings and references of a template that contains nothing else, which is
            rendered without Jinja. None for any other template.
        single_reference: The reference, if the template is exactly one reference.
        is_single_expression: Whether the template is exactly one `{{ … }}`, so that its value keeps its type.
        is_arithmetic: Whether the template is a single addition or multiplication.
        has_default: Whether the template handles undefined variables, such as with the `default` filter.
        has_branches: Whether the template has an `if`, `and` or `or`, so that it may not use all its references.
        calls_uuid: Whether the template uses `uuid()`.
        shadows_record: Whether the template assigns the name `record`. `references` then omits every use of that name.
        loop_variables: The variables that enclosing loops define, which are not in `references`. If there are any, the
            template can be rendered only by its loop.
    """

    def __init__(self, source: str, loop_variables: tuple[str, ...] = ()) -> None:
        self.source = source
        self.loop_variables = loop_variables
        self.references: list[VariableReference] = []
        self.simple_segments: list[str | VariableReference] | None = [source]
        self.is_single_expression = False
        self.is_arithmetic = False
        self.has_default = False
        self.has_branches = False
        self.calls_uuid = False
        self.shadows_record = False
        self._tree: nodes.Template | None = None  # The syntax tree, if it differs from that of `source`.
        if is_template(source):
            try:
                self._compile_source()
            except (jinja2.TemplateSyntaxError, RecursionError, SyntaxError, ValueError) as error:
                # The cause contains the source, which may be a secret.
                raise TemplateError(f"is not a valid template: {error}") from None

        self.root_variables = frozenset(reference.root for reference in self.references)
        self.single_reference: VariableReference | None = None
        if self.is_single_expression and self.simple_segments:
            self.single_reference = self.references[0]

    def render_segments(self, template_context: TemplateContext) -> list[RenderedSegment]:
        """Render the literal text and the values separately, so that the caller can escape the values.

        Raises:
            TemplateError: If a variable is undefined or an expression fails.
        """
        if self.simple_segments is not None:
            return [
                segment if isinstance(segment, str) else (segment.resolve_required(template_context),)
                for segment in self.simple_segments
            ]
        try:
            return list(self._generate_segments(template_context))
        except RestError:
            raise
        except Exception as error:  # An expression can raise anything, and the exception may contain a secret.
            if self.uses_placeholder(template_context):  # The real value may be valid, as for `before.id | int`.
                return [(PlaceholderValue(self.source),)] if self.is_single_expression else [self.source]
            raise TemplateError(f"`{self.source.strip()}` failed: {error}") from None

    def render_value(self, template_context: TemplateContext, *, non_null_location: str = "") -> Any:
        """Return the value of a single expression with its type intact, or else the result of `render_text`."""
        if self.is_single_expression:
            return self.render_segments(template_context)[0][0]
        return self.render_text(template_context, non_null_location=non_null_location)

    def render_text(
        self, template_context: TemplateContext, escape: Callable[[Any], str] = to_text, *, non_null_location: str = ""
    ) -> str:
        """Render to a string.

        Args:
            template_context: The template's variables.
            escape: Converts each value to a string. Literal text is not escaped.
            non_null_location: If set, null values are rejected. See `raise_if_null`.
        """
        segments = self.render_segments(template_context)
        if non_null_location:
            self.raise_if_null(segments, non_null_location)
        return "".join([segment if isinstance(segment, str) else escape(segment[0]) for segment in segments])

    def raise_if_null(self, segments: list[RenderedSegment], location: str) -> None:
        """Raise EmptyTemplateValueError if a value is null. `location` names the request part, such as `path`."""
        if (None,) not in segments:
            return
        message = f"a value in the {location} `{self.source}` is null; add `| default(…)`"
        if "since" in self.root_variables:
            message += ", or set `start_date`"
        raise EmptyTemplateValueError(message, location)

    def uses_placeholder(self, template_context: TemplateContext) -> bool:
        """Return whether a variable of the template is a `PlaceholderValue`, as in a dry run."""
        return any(isinstance(reference.resolve(template_context), PlaceholderValue) for reference in self.references)

    def evaluate_condition(self, template_context: TemplateContext) -> bool:
        """Render the template and convert the result with `is_truthy`."""
        return is_truthy(self._condition_template.render_value(template_context))

    def render_for_each_record(self, records: list[Any], template_context: TemplateContext) -> list[Any]:
        """Return `render_value` for each value of the variable `record`. `template_context` is modified."""
        with suppress(Exception):  # The loop below raises the error again, with a message that has no secret.
            if self._record_loop:
                return self._record_loop(records, template_context)

        values = []
        for record in records:
            template_context["record"] = record
            values.append(self.render_value(template_context))
        return values

    def evaluate_for_each_record(self, records: list[Any], template_context: TemplateContext) -> list[bool]:
        """Return `evaluate_condition` for each value of the variable `record`. `template_context` is modified."""
        values = self._condition_template.render_for_each_record(records, template_context)
        return values if set(map(type, values)) == {bool} else list(map(is_truthy, values))

    def evaluate_flag(self, template_context: TemplateContext) -> bool:
        """Evaluate a condition in which every string that `type: boolean` reads as false is false, such as `N`."""
        return is_true_flag(self._flag_template.render_value(template_context))

    def with_flags(self, flags: Collection[VariableReference]) -> Template:
        """Return a copy in which an `if` reads each of `flags` as `evaluate_flag` does."""
        if not flags or not self.has_branches:
            return self
        return self._copy_with_tree(parse_with_flags(self.source, flags))

    @cached_property
    def _condition_template(self) -> Template:
        """A copy that also applies `is_truthy` to the operands of `and`, `or` and `not`."""
        if self.simple_segments is not None or not self.is_single_expression:
            return self
        tree = SANDBOX_ENVIRONMENT.parse(self.source)
        filter_boolean_operands(tree, TRUTHINESS_FILTER_NAME)
        return self._copy_with_tree(tree)

    @cached_property
    def _flag_template(self) -> Template:
        """A copy that also applies `is_true_flag` to boolean operands and to the test of each `if`."""
        if self.simple_segments is not None:
            return self
        tree = SANDBOX_ENVIRONMENT.parse(self.source)
        filter_branch_tests(tree, FLAG_FILTER_NAME)
        if self.is_single_expression:
            filter_boolean_operands(tree, FLAG_FILTER_NAME)
        return self._copy_with_tree(tree)

    @cached_property
    def _record_loop(self) -> RecordLoop | None:
        if self.simple_segments is not None:
            return partial(render_simple_segments, self.simple_segments, is_single_expression=self.is_single_expression)
        if not self.is_single_expression or self.loop_variables:
            return None
        return compile_record_loop(self._tree or SANDBOX_ENVIRONMENT.parse(self.source))

    def _copy_with_tree(self, tree: nodes.Template) -> Template:
        template = copy.copy(self)
        vars(template).pop("_record_loop", None)
        template._tree = copy_tree(tree)
        template._generate_segments, _ = compile_syntax_tree(tree, self.loop_variables)
        return template

    def _set_simple_segments(self, segments: list[str | VariableReference]) -> None:
        self.simple_segments = segments
        self.references = [segment for segment in segments if isinstance(segment, VariableReference)]

    def _compile_source(self) -> None:
        if not self.loop_variables and (segments := parse_dotted_names(self.source)):
            self.is_single_expression = len(segments) == 1
            self._set_simple_segments(segments)
            return

        tree = SANDBOX_ENVIRONMENT.parse(self.source)
        output_nodes = _get_output_nodes(tree)
        self.is_single_expression = _is_single_expression(output_nodes)
        self.is_arithmetic = self.is_single_expression and isinstance(output_nodes[0], (nodes.Add, nodes.Mul))
        if not self.loop_variables and (segments := _parse_simple_segments(output_nodes)):
            self._set_simple_segments(segments)
            return

        self.simple_segments = None
        _validate_filter_names(tree)
        self.has_default = _handles_undefined(tree)
        self.has_branches = any(tree.find_all((nodes.If, nodes.CondExpr, nodes.And, nodes.Or)))
        self.calls_uuid = any(node.name == "uuid" for node in tree.find_all(nodes.Name))
        self.shadows_record = any(node.name == "record" and node.ctx != "load" for node in tree.find_all(nodes.Name))
        self._generate_segments, self.references = compile_syntax_tree(tree, self.loop_variables)


@cache
def compile_template(source: str, loop_variables: tuple[str, ...] = ()) -> Template:
    """Compile a template, or return the cached result.

    Raises:
        TemplateError: If `source` has a syntax error or an unknown filter.
    """
    return Template(source, loop_variables)


def is_template(value: object) -> bool:
    """Return whether `value` is a string that contains Jinja syntax."""
    return isinstance(value, str) and ("{{" in value or "{%" in value)


def compile_value(value: Any, *, non_null_location: str = "", loop_variables: tuple[str, ...] = ()) -> RenderFunction:
    """Compile a nested value in which any string, including a key, may be a template.

    Args:
        value: The value to compile.
        non_null_location: If set, null values inside strings are rejected. See `Template.raise_if_null`.
        loop_variables: The variables that enclosing loops define.

    Returns:
        A function that renders a new copy of `value` on each call.
    """
    if isinstance(value, Mapping):
        if loop := parse_loop(value):
            return _compile_loop(loop, non_null_location, loop_variables)
        return _compile_mapping(value, non_null_location, loop_variables)
    if isinstance(value, list):
        compile_item = partial(compile_value, non_null_location=non_null_location, loop_variables=loop_variables)
        item_renderers = list(map(compile_item, value))
        return lambda template_context: [render(template_context) for render in item_renderers]
    if not is_template(value):
        return lambda _: value

    # Return the most direct function, because it runs for every field of every record.
    template = _compile_in_loops(value, loop_variables)
    if template.single_reference:
        return template.single_reference.resolve_required
    if non_null_location or template.is_single_expression:
        return partial(template.render_value, non_null_location=non_null_location)
    return template.render_text


def iter_templates(value: Any, loop_variables: tuple[str, ...] = ()) -> Iterator[Template]:
    """Yield every template nested in `value`, which is inside the loops that define `loop_variables`.

    The keys of a mapping come before its values. Stored hashes depend on this order.
    """
    if isinstance(value, str):
        if is_template(value):
            yield _compile_in_loops(value, loop_variables)
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from iter_templates(item, loop_variables)
    elif isinstance(value, Mapping):
        if loop := parse_loop(value):
            yield _compile_in_loops(loop.items_source, loop_variables)
            yield from iter_templates([loop.condition_source, loop.body], (*loop_variables, loop.item_name))
        else:
            yield from iter_templates([*value, *value.values()], loop_variables)


def uses_variable(value: object, *variable_names: str) -> bool:
    """Return whether any template nested in `value` refers to one of `variable_names`."""
    return any(not template.root_variables.isdisjoint(variable_names) for template in iter_templates(value))


def find_variable_references(
    value: object, *variable_names: str, skip_guarded: bool = False
) -> list[VariableReference]:
    """Return the variable references of the templates nested in `value`, in source order.

    Args:
        value: A template, or mappings and lists that contain templates.
        variable_names: The root variables to return references to. If empty, return every reference.
        skip_guarded: Whether to ignore templates that handle undefined variables, such as with `default`.
    """
    references: list[VariableReference] = []
    for template in iter_templates(value):
        if not (skip_guarded and template.has_default):
            references.extend(template.references)
    if not variable_names:
        return references
    return [reference for reference in references if reference.root in variable_names]


def get_referenced_fields(root: str, value: Any) -> set[str]:
    """Return each `field` that a template nested in `value` refers to as `root.field`."""
    return {str(reference.path[0]) for reference in find_variable_references(value, root) if reference.path}


def _compile_in_loops(source: str, loop_variables: tuple[str, ...]) -> Template:
    """Compile `source`. Outside of loops, the result is the same cached object as that of `compile_template`."""
    return compile_template(source, loop_variables) if loop_variables else compile_template(source)


def _compile_loop(loop: Loop, non_null_location: str, outer_variables: tuple[str, ...]) -> RenderFunction:
    loop_variables = (*outer_variables, loop.item_name)
    get_items = compile_value(loop.items_source, loop_variables=outer_variables)
    render_item = compile_value(loop.body, non_null_location=non_null_location, loop_variables=loop_variables)
    is_selected = None
    if loop.condition_source:
        is_selected = compile_template(loop.condition_source, loop_variables).evaluate_condition

    def render_loop(template_context: TemplateContext) -> Any:
        return render_items(get_items(template_context), loop.item_name, template_context, render_item, is_selected)

    return render_loop


def _compile_mapping(
    mapping: Mapping[Any, Any], non_null_location: str, loop_variables: tuple[str, ...]
) -> RenderFunction:
    compile_item = partial(compile_value, non_null_location=non_null_location, loop_variables=loop_variables)
    fields = [(key, compile_item(item)) for key, item in mapping.items()]
    if not any(map(is_template, mapping)):
        return lambda template_context: {key: render(template_context) for key, render in fields}

    templated_fields = [(_compile_in_loops(to_text(key), loop_variables), render) for key, render in fields]

    def render_mapping(template_context: TemplateContext) -> dict[str, Any]:
        return {
            key_template.render_text(template_context, non_null_location="key"): render(template_context)
            for key_template, render in templated_fields
        }

    return render_mapping


def _get_output_nodes(tree: nodes.Template) -> list[nodes.Node]:
    """Return the literals and expressions of a template, or an empty list if it has `{% … %}` statements."""
    if len(tree.body) == 1 and isinstance(tree.body[0], nodes.Output):
        return list(tree.body[0].iter_child_nodes())
    return []


def _is_single_expression(output_nodes: list[nodes.Node]) -> bool:
    """Return whether there is one expression and no text, except the final newline of a YAML block scalar."""
    match output_nodes:
        case [first_node] | [first_node, nodes.TemplateData(data="\n")]:
            return not isinstance(first_node, nodes.TemplateData)
    return False


def _parse_simple_segments(output_nodes: list[nodes.Node]) -> list[str | VariableReference] | None:
    """Convert the nodes to literal strings and references, or return None if the template needs Jinja."""
    segments: list[str | VariableReference] = []
    for node in output_nodes:
        segment = node.data if isinstance(node, nodes.TemplateData) else parse_variable_reference(node)
        if segment is None:
            return None
        segments.append(segment)
    return segments or None


def _validate_filter_names(tree: nodes.Template) -> None:
    for node in tree.find_all(nodes.Filter):
        if node.name not in SANDBOX_ENVIRONMENT.filters:
            suggestion = format_suggestion(node.name, SANDBOX_ENVIRONMENT.filters)
            raise TemplateError(f"unknown filter `{node.name}`{suggestion}")


def _handles_undefined(tree: nodes.Template) -> bool:
    """Return whether a template supplies a default value or tests whether a variable is defined."""
    has_default_filter = any(node.name in ("default", "d") for node in tree.find_all(nodes.Filter))
    has_default_argument = any(node.key == "default" for node in tree.find_all(nodes.Keyword))
    has_defined_test = any(node.name in ("defined", "undefined") for node in tree.find_all(nodes.Test))
    return has_default_filter or has_default_argument or has_defined_test
