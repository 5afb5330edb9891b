"""Converts XML metadata (EDMX) of any OData version to CSDL JSON, so that one parser handles both formats.

An attribute that exists only in OData 2 or 3 becomes the equivalent OData 4 annotation, or a key with the
non-standard prefix `$$` if there is no equivalent.
"""

from typing import Any

from rest_core.formats.xml import Element, get_local_name
from rest_core.odata.annotations import SUPPORTED_TERMS

type CsdlObject = dict[str, Any]
"""A JSON object in a CSDL document."""

type _AssociationEnds = dict[tuple[str, str], CsdlObject]
"""The type of each end of an OData 2 or 3 association, by qualified association name and role."""

_METADATA_NAMESPACE = "{http://schemas.microsoft.com/ado/2007/08/dataservices/metadata}"
_ENTITY_FRAMEWORK_NAMESPACE = "{http://schemas.microsoft.com/ado/2009/02/edm/annotation}"
_SAP_NAMESPACE = "{http://www.sap.com/Protocols/SAPData}"
_DEFAULT_VERSION = "2.0"
# The annotations that are equivalent to the value "false" in each SAP attribute of an entity set.
_SAP_RESTRICTIONS: dict[str, CsdlObject] = {
    f"{_SAP_NAMESPACE}pageable": {"@TopSupported": False, "@SkipSupported": False},
    f"{_SAP_NAMESPACE}topable": {"@TopSupported": False},
    f"{_SAP_NAMESPACE}countable": {"@CountRestrictions": {"Countable": False}},
    f"{_SAP_NAMESPACE}creatable": {"@InsertRestrictions": {"Insertable": False}},
    f"{_SAP_NAMESPACE}updatable": {"@UpdateRestrictions": {"Updatable": False}},
    f"{_SAP_NAMESPACE}deletable": {"@DeleteRestrictions": {"Deletable": False}},
}


def edmx_to_csdl(root: Element) -> CsdlObject:
    """Convert an `Edmx` element to a CSDL JSON document."""
    document: CsdlObject = {"$Version": _get_odata_version(root)}
    schema_elements = root.findall("{*}DataServices/{*}Schema")
    association_ends = _collect_association_ends(schema_elements)
    for element in schema_elements:
        schema = document.setdefault(element.get("Namespace", ""), {})
        _populate_schema(schema, element, association_ends)
    return document


def get_tag_name(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return get_local_name(str(element.tag))


def _get_odata_version(root: Element) -> str:
    edmx_version = root.get("Version", "")
    if edmx_version.startswith("4"):
        return edmx_version
    data_services = root.find("{*}DataServices")
    if data_services is None:
        return _DEFAULT_VERSION
    return data_services.get(f"{_METADATA_NAMESPACE}DataServiceVersion", _DEFAULT_VERSION)


def _collect_association_ends(schema_elements: list[Element]) -> _AssociationEnds:
    association_ends: _AssociationEnds = {}
    for schema in schema_elements:
        for association in schema.iterchildren("{*}Association"):
            for end in association.iterchildren("{*}End"):
                end_type = {"$Type": end.get("Type", ""), "$Collection": end.get("Multiplicity") == "*"}
                for prefix in (schema.get("Namespace"), schema.get("Alias")):
                    qualified_name = f"{prefix}.{association.get('Name')}"
                    association_ends[qualified_name, end.get("Role", "")] = end_type
    return association_ends


def _populate_schema(schema: CsdlObject, element: Element, association_ends: _AssociationEnds) -> None:
    schema["$Alias"] = element.get("Alias")
    for child in element:
        tag = get_tag_name(child)
        name = child.get("Name", "")
        match tag:
            case "EntityType" | "ComplexType":
                schema[name] = _convert_structured_type(child, association_ends) | {"$Kind": tag}
            case "EnumType" | "TypeDefinition":
                schema[name] = {"$Kind": tag, "$UnderlyingType": child.get("UnderlyingType")}
            case "Function":
                schema.setdefault(name, []).append(_convert_function(child))
            case "EntityContainer":
                schema[name] = _convert_container(child)
            case "Annotations" if not child.get("Qualifier"):
                if annotations := _convert_annotations(child):
                    annotations_by_target = schema.setdefault("$Annotations", {})
                    annotations_by_target.setdefault(child.get("Target", ""), {}).update(annotations)


def _convert_type_reference(type_name: str) -> CsdlObject:
    if type_name.startswith("Collection("):
        item_type_name = type_name.removeprefix("Collection(").removesuffix(")")
        return {"$Type": item_type_name, "$Collection": True}
    return {"$Type": type_name}


def _convert_structured_type(element: Element, association_ends: _AssociationEnds) -> CsdlObject:
    key_references = element.iterfind("{*}Key/{*}PropertyRef")
    structured_type: CsdlObject = {
        "$BaseType": element.get("BaseType"),
        "$OpenType": element.get("OpenType") == "true",
        "$Key": [
            {reference.get("Alias") or reference.get("Name"): reference.get("Name")} for reference in key_references
        ],
    }

    for child in element.iterchildren("{*}Property"):
        attributes = dict(child.items())
        member = _convert_property(attributes)
        if len(child):
            member |= _convert_annotations(child)
        structured_type[attributes.get("Name", "")] = member
        if attributes.get("ConcurrencyMode") == "Fixed":
            structured_type["@OptimisticConcurrency"] = []

    for child in element.iterchildren("{*}NavigationProperty"):
        related_type = association_ends.get((child.get("Relationship", ""), child.get("ToRole", "")))
        if related_type is None:
            related_type = _convert_type_reference(child.get("Type", ""))
        structured_type[child.get("Name", "")] = {"$Kind": "NavigationProperty", **related_type}

    return structured_type | _convert_annotations(element)


def _convert_property(attributes: dict[str, str]) -> CsdlObject:
    member = _convert_type_reference(attributes.get("Type", "Edm.String"))
    member["$Nullable"] = attributes.get("Nullable") != "false"
    member["$$Filterable"] = attributes.get(f"{_SAP_NAMESPACE}filterable") != "false"
    member["$$Sortable"] = attributes.get(f"{_SAP_NAMESPACE}sortable") != "false"
    if attributes.get(f"{_ENTITY_FRAMEWORK_NAMESPACE}StoreGeneratedPattern") == "Identity":
        member["@Computed"] = True
    if attributes.get(f"{_METADATA_NAMESPACE}FC_KeepInContent") == "false":
        member["$$AtomPath"] = attributes.get(f"{_METADATA_NAMESPACE}FC_TargetPath")
    return member


def _convert_function(element: Element) -> CsdlObject:
    return_element = element.find("{*}ReturnType")
    return_type_name = element.get("ReturnType") if return_element is None else return_element.get("Type")
    parameters = [
        {"$Name": parameter.get("Name"), **_convert_type_reference(parameter.get("Type", ""))}
        for parameter in element.iterchildren("{*}Parameter")
        if parameter.get("Mode") != "Out"
    ]
    return {
        "$Kind": "Function",
        "$IsBound": "true" in (element.get("IsBound"), element.get("IsBindable")),
        "$IsComposable": element.get("IsComposable") == "true",
        "$Parameter": parameters,
        "$ReturnType": _convert_type_reference(return_type_name) if return_type_name else None,
    }


def _convert_container(element: Element) -> CsdlObject:
    container: CsdlObject = {
        "$Kind": "EntityContainer",
        "$$IsDefault": element.get(f"{_METADATA_NAMESPACE}IsDefaultEntityContainer") == "true",
    }
    for child in element:
        name = child.get("Name", "")
        match get_tag_name(child):
            case "EntitySet" | "Singleton":
                container[name] = _convert_entity_resource(child)
            case "FunctionImport" if child.get("Function"):
                container[name] = {"$Function": child.get("Function")}
            case "FunctionImport" if _is_read_only(child):  # OData 2 and 3 define the function inline.
                function_import = container.setdefault(name, {"$Function": []})
                function_import["$Function"].append(_convert_function(child))
    return container | _convert_annotations(element)


def _convert_entity_resource(element: Element) -> CsdlObject:
    """Convert an `EntitySet` or `Singleton` element."""
    member: CsdlObject = {
        "$Type": element.get("EntityType") or element.get("Type"),
        "$Collection": get_tag_name(element) == "EntitySet",
    }
    for attribute_name, restrictions in _SAP_RESTRICTIONS.items():
        if element.get(attribute_name) == "false":
            member |= restrictions
    return member | _convert_annotations(element)


def _is_read_only(function_import: Element) -> bool:
    if method := function_import.get(f"{_METADATA_NAMESPACE}HttpMethod"):
        return method.upper() == "GET"
    return function_import.get("IsSideEffecting") == "false"


def _convert_annotations(element: Element) -> CsdlObject:
    annotations = {}
    for annotation in element.iterchildren("{*}Annotation"):
        term = annotation.get("Term", "").rpartition(".")[2]
        if term in SUPPORTED_TERMS and not annotation.get("Qualifier"):
            annotations[f"@{term}"] = _get_assigned_value(annotation)
    return annotations


def _get_assigned_value(element: Element) -> Any:
    """Return the value of an `Annotation` or `PropertyValue`, from an attribute or a child. The default is true."""
    for name, text in element.items():
        if name not in ("Term", "Property"):
            return _convert_constant(name, text)
    for child in element:
        if get_tag_name(child) != "Annotation":
            return _convert_expression(child)
    return True


def _convert_expression(element: Element) -> Any:
    tag = get_tag_name(element)
    if tag == "Record":
        return {child.get("Property"): _get_assigned_value(child) for child in element.iterchildren("{*}PropertyValue")}
    if tag == "Collection":
        return [_convert_expression(child) for child in element]
    text = element.text or ""
    return _convert_constant(tag, text.strip())


def _convert_constant(expression_type: str, text: str) -> bool | str:
    if expression_type == "Bool":
        return text == "true"
    return text
