"""Translates a manifest's Jinja templates. A template is only parsed: its syntax tree is rebuilt as an expression."""

import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from jinja2 import nodes

from rest_core.helpers.text import NUMBER_PATTERN
from tap_rest.cli.init.airbyte.components import ConversionError
from tap_rest.cli.init.airbyte.expressions import (
    EMPTY_TEXT,
    NULL,
    TRUE,
    UNDEFINED,
    Expression,
    Precedence,
    ValueType,
    apply_filter,
    build_and,
    build_conditional,
    build_constant,
    build_list,
    build_object,
    build_operation,
    build_or,
    get_field,
    negate,
)
from tap_rest.cli.init.airbyte.macros import (
    convert_filter,
    convert_function,
    convert_method,
    convert_test,
    get_constant_text,
    shift_time,
)
from tap_rest.cli.init.airbyte.rendering import concatenate

type Variables = Mapping[str, Expression]

_PARSER = jinja2.Environment()
_ORDERING_OPERATORS = {"lt": "<", "lteq": "<=", "gt": ">", "gteq": ">="}
_ARITHMETIC_NODES = (nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod)
_TIME_TYPES = (ValueType.DATETIME, ValueType.DATE)
_TIME_ATTRIBUTES = ("year", "month", "day", "hour", "minute", "second")
# The text that Airbyte's conditions read as false, unlike ours.
_FALSE_TEXT_PATTERN = re.compile(r"\s*(False|false|None|\{\}|\[\]|\(\)|0|0\.0|)\s*")


def translate_template(template: str, variables: Variables) -> Expression:
    """Return the value of a template that is a single expression, or else its text.

    Raises:
        ConversionError: If the template is invalid, or uses something that has no equivalent.
    """
    return _Translator(variables).translate_statements(_parse_template(template).body)


def translate_condition(template: str, variables: Variables) -> Expression:
    """Return a condition. As in Airbyte, it is false if it reads a field of something that is undefined."""
    translator = _Translator(variables)
    match _parse_template(template.strip()).body:
        case [nodes.Output(nodes=[node])] if not isinstance(node, nodes.TemplateData):
            condition = translator.translate_node(node).remove_fallback()
            if isinstance(node, (nodes.Not, nodes.Or, nodes.And)) and translator.has_record_operand(node):
                # Inside an `if`, the operands `0` and `false` are true as strings, as they are in Airbyte.
                condition = build_conditional(condition, TRUE, build_constant(False))
            return build_and(translator.build_guard(node), condition)
        case statements:
            text = translator.translate_statements(statements)
    if text.is_constant:
        return build_constant(not _FALSE_TEXT_PATTERN.fullmatch(str(text.value)))
    return apply_filter(text, "literal", value_type=ValueType.UNKNOWN)


def _parse_template(template: str) -> nodes.Template:
    try:
        with warnings.catch_warnings(action="ignore"):  # A regular expression has invalid string escapes.
            return _PARSER.parse(template)
    except (jinja2.TemplateSyntaxError, ValueError) as error:
        raise ConversionError(f"invalid template: {error}") from None


class _Translator:
    """Translates the nodes of one template."""

    def __init__(self, variables: Variables) -> None:
        self._variables = dict(variables)

    def translate_statements(self, statements: Sequence[nodes.Node], *, is_conditional: bool = False) -> Expression:
        """Return the output of `statements`. A variable that they set is substituted wherever it is used."""
        outputs: list[Expression] = []
        for statement in statements:
            match statement:
                case nodes.Output():
                    outputs += map(self.translate_node, statement.nodes)
                case nodes.If():
                    outputs.append(self._translate_branches([statement, *statement.elif_], statement.else_))
                case nodes.Assign(target=nodes.Name(name=name)) if not is_conditional:
                    self._variables[name] = self.translate_node(statement.node)
                case _:
                    raise ConversionError(f"the template statement `{type(statement).__name__}` is not supported")
        return outputs[0] if len(outputs) == 1 else concatenate(outputs)

    def translate_node(self, node: nodes.Node) -> Expression:
        """Translate an expression."""
        match node:
            case nodes.TemplateData():
                return build_constant(node.data)
            case nodes.Const():
                return build_constant(node.value)
            case nodes.Name() if node.name in self._variables:
                return self._variables[node.name]
            case nodes.Name():
                raise ConversionError(f"the template variable `{node.name}` is not available here")
            case nodes.List() | nodes.Tuple():
                return build_list(self._translate_nodes(node.items))
            case nodes.Dict():
                keys = [get_constant_text(self.translate_node(pair.key), "an object's key") for pair in node.items]
                values = self._translate_nodes([pair.value for pair in node.items])
                return build_object(dict(zip(keys, values, strict=True)))
            case nodes.Getattr() | nodes.Getitem():
                return self._translate_access(node)
            case nodes.Call() | nodes.Filter() | nodes.Test():
                return self._translate_call(node)
        return self._translate_operator(node)

    def has_record_operand(self, node: nodes.Node) -> bool:
        """Return whether an operand of the `and`, `or` or `not` at `node` can be a string from a record."""
        if isinstance(node, (nodes.Not, nodes.Or, nodes.And)):
            return any(map(self.has_record_operand, node.iter_child_nodes()))
        operand = self.translate_node(node)
        return operand.type in (ValueType.UNKNOWN, ValueType.TEXT) and "record" in operand.source

    def build_guard(self, node: nodes.Node) -> Expression:
        """Build the condition under which Airbyte evaluates `node` without reading a field of an undefined value."""
        if isinstance(node, (nodes.And, nodes.Or)):
            right_guard = self.build_guard(node.right)
            if not right_guard.is_constant:
                left = self.translate_node(node.left).remove_fallback()
                right_guard = build_or(left if isinstance(node, nodes.Or) else negate(left), right_guard)
            return _combine_guards([self.build_guard(node.left), right_guard])
        if isinstance(node, nodes.CondExpr):
            return self.build_guard(node.test)
        if isinstance(node, (nodes.Getattr, nodes.Getitem)):
            is_defined = self.translate_node(node.node).is_defined
            if is_defined and re.search(r"\brecord\b", is_defined.source):
                return is_defined
        return _combine_guards([self.build_guard(child) for child in node.iter_child_nodes()])

    def _translate_nodes(self, items: Sequence[nodes.Node]) -> list[Expression]:
        return list(map(self.translate_node, items))

    def _translate_branches(self, branches: Sequence[nodes.If], otherwise: Sequence[nodes.Node]) -> Expression:
        if not branches:
            return self.translate_statements(otherwise, is_conditional=True)
        output = self.translate_statements(branches[0].body, is_conditional=True)
        other_output = self._translate_branches(branches[1:], otherwise)
        if output.type is not other_output.type:
            output = concatenate([output])
            other_output = concatenate([other_output])
        return build_conditional(self.translate_node(branches[0].test), output, other_output)

    def _translate_access(self, node: nodes.Getattr | nodes.Getitem) -> Expression:
        owner = self.translate_node(node.node)
        if isinstance(node, nodes.Getattr):
            if node.attr == "data" and owner is self._variables.get("last_record"):
                return owner  # Airbyte's record object has its fields in that attribute.
            if owner.type in _TIME_TYPES and node.attr in _TIME_ATTRIBUTES:
                timestamp = apply_filter(owner, "to_datetime", value_type=ValueType.DATETIME)
                return Expression(f"({timestamp.source}).{node.attr}", type=ValueType.NUMBER)
            if node.attr.startswith("__") or owner.type in (*_TIME_TYPES, ValueType.DURATION):
                raise ConversionError(f"the attribute `{node.attr}` is not supported")
            return _get_field_or_attribute(owner, node.attr)

        if isinstance(node.arg, nodes.Slice):
            bounds = [node.arg.start, node.arg.stop, *filter(None, [node.arg.step])]
            sources = [self.translate_node(bound).format_operand(Precedence.OR) if bound else "" for bound in bounds]
            source = f"{owner.format_operand(Precedence.ATOM)}[{':'.join(sources)}]"
            chunk = Expression(source, type=owner.type, can_be_empty=owner.can_be_empty)
            return build_conditional(owner, chunk, UNDEFINED) if owner.is_nullable else chunk
        key = self.translate_node(node.arg)
        if key.is_constant and key.type in (ValueType.TEXT, ValueType.NUMBER):
            return _get_field_or_attribute(owner, key.value)
        return Expression(f"{owner.format_operand(Precedence.ATOM)}[{key.format_operand()}]", is_nullable=True)

    def _translate_call(self, node: nodes.Call | nodes.Filter | nodes.Test) -> Expression:
        if node.dyn_args or node.dyn_kwargs or node.node is None:
            raise ConversionError("`*` and `**` arguments are not supported")
        arguments = self._translate_nodes(node.args)
        keyword_nodes: list[Any] = node.kwargs
        keywords = {keyword.key: self.translate_node(keyword.value) for keyword in keyword_nodes}
        if isinstance(node, nodes.Filter) and node.name == "join" and isinstance(node.node, nodes.List):
            return _join_items(self._translate_nodes(node.node.items), arguments, keywords)
        if isinstance(node, nodes.Filter):
            return convert_filter(node.name, self.translate_node(node.node), arguments, keywords)
        if isinstance(node, nodes.Test):
            return convert_test(node.name, self.translate_node(node.node), arguments)
        if isinstance(node.node, nodes.Name):
            return convert_function(node.node.name, arguments, keywords)
        if isinstance(node.node, nodes.Getattr):
            return convert_method(node.node.attr, self.translate_node(node.node.node), arguments, keywords)
        raise ConversionError("only macros and methods can be called")

    def _translate_operator(self, node: nodes.Node) -> Expression:
        match node:
            case nodes.Or():
                return build_or(*self._translate_nodes([node.left, node.right]))
            case nodes.And():
                return build_and(*self._translate_nodes([node.left, node.right]))
            case nodes.Not():
                return negate(self.translate_node(node.node))
            case nodes.CondExpr():
                otherwise = self.translate_node(node.expr2) if node.expr2 else UNDEFINED
                return build_conditional(self.translate_node(node.test), self.translate_node(node.expr1), otherwise)
            case nodes.Concat():
                return concatenate(self._translate_nodes(node.nodes))
            case nodes.Compare():
                operands = self._translate_nodes([node.expr, *(operand.expr for operand in node.ops)])
                result = TRUE
                for left, operand, right in zip(operands, node.ops, operands[1:], strict=False):
                    result = build_and(result, _build_comparison(left, operand.op, right))
                return result
            case nodes.Neg():
                return _build_arithmetic(build_constant(0), "-", self.translate_node(node.node))
        if isinstance(node, _ARITHMETIC_NODES):
            return _build_arithmetic(self.translate_node(node.left), node.operator, self.translate_node(node.right))
        raise ConversionError(f"the template operator `{type(node).__name__}` is not supported")


def _get_field_or_attribute(owner: Expression, key: str | int) -> Expression:
    value = get_field(owner, key)
    return owner.attributes.get(str(key), value) if owner.attributes and value is UNDEFINED else value


def _join_items(items: list[Expression], arguments: list[Expression], keywords: Variables) -> Expression:
    """Join the items of a list literal. Unlike our `join`, Airbyte's gives the text `None` for none."""
    if keywords or len(arguments) > 1:
        return convert_filter("join", build_list(items), arguments, keywords)
    separator = arguments[0] if arguments else EMPTY_TEXT
    return concatenate([part for item in items for part in (separator, item)][1:])


def _combine_guards(guards: Sequence[Expression]) -> Expression:
    result = TRUE
    for guard in {guard.source: guard for guard in guards if not guard.is_constant}.values():
        result = build_and(result, guard)
    return result


def _build_arithmetic(left: Expression, operator: str, right: Expression) -> Expression:
    types = (left.type, right.type)
    if operator in ("+", "-") and left.type in _TIME_TYPES and right.type is ValueType.DURATION:
        return shift_time(left, operator, right)
    if not {*_TIME_TYPES, ValueType.DURATION}.isdisjoint(types):
        raise ConversionError("of datetime arithmetic, only adding and subtracting a duration is supported")
    if left.is_constant and right.is_constant:
        if operator == "+" and types == (ValueType.TEXT, ValueType.TEXT):
            return build_constant(left.value + right.value)
        if operator == "-" and types == (ValueType.NUMBER, ValueType.NUMBER):
            return build_constant(left.value - right.value)

    result = build_operation(left, operator, right)
    if operator == "/":  # A quotient is a float in Airbyte, so its text has a decimal point.
        result = build_operation(result, "+", build_constant(0.0))
    # An undefined operand makes Airbyte omit the value, whereas null would be an error in our templates.
    for operand in (left, right):
        if operand.is_nullable:
            result = build_conditional(build_operation(operand, "is not", NULL), result, NULL)
    return result


def _build_comparison(left: Expression, operator: str, right: Expression) -> Expression:
    if operator in _ORDERING_OPERATORS:
        return build_operation(left, _ORDERING_OPERATORS[operator], right)
    if operator in ("in", "notin"):
        is_member = _build_membership_test(left, right)
        return is_member if operator == "in" else negate(is_member)

    if left.is_constant and not right.is_constant:
        return _build_comparison(right, operator, left)
    if right.source == NULL.source:
        is_equal = convert_test("none", left, [])
    elif left.is_constant:
        is_equal = build_constant(left.value == right.value)
    elif _is_compared_strictly(left, right):
        return build_operation(left, "==" if operator == "eq" else "!=", right)
    else:
        is_equal = convert_test("eq", left, [right])
    return is_equal if operator == "eq" else negate(is_equal)


def _build_membership_test(item: Expression, container: Expression) -> Expression:
    if container.get_member and item.is_constant:
        return convert_test("defined", container.get_member(item.value), [])
    if container.is_constant and container.type is ValueType.LIST:
        if not all(_is_compared_strictly(item, build_constant(value)) for value in container.value):
            return convert_test("in", item, [container])
    elif container.type is ValueType.TEXT and item.is_nullable:
        item = item.replace_undefined(EMPTY_TEXT)
    return build_operation(item, "in", container)


def _is_compared_strictly(left: Expression, right: Expression) -> bool:
    """Return whether our `==`, for which `'1'` equals 1, gives the same result as Python's."""
    if left.type is right.type and left.type is not ValueType.UNKNOWN:
        return True
    if not right.is_constant or not isinstance(right.value, str):
        return False
    return not NUMBER_PATTERN.fullmatch(right.value) and right.value.lower() not in ("true", "false")
