"""A response as a tree, in which a selected value offers the settings that it can be used for."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nicegui import ui

from rest_builder.documents.picks import Pick, Selection, StreamPicker
from rest_builder.ui.dialogs import Prompt, prompt_for_texts
from rest_builder.ui.session import Session
from rest_builder.ui.widgets import add_box, add_button
from rest_builder.worker.messages import TreeNode

# Vue escapes `{{ }}`, so a response's text stays text.
_NODE_TEMPLATE = """
<div class="tree-node" :data-node="props.node.id">
  <span class="tree-key">{{ props.node.label }}</span>
  <span class="tree-value" :class="props.node.kind">{{ props.node.text }}</span>
</div>
"""
_EXPANDED_DEPTH = 6


class ResponseTree:
    """The tree, below a row with the actions for its selected value.

    Args:
        session: The session, whose current stream the actions edit.
        nodes: The roots of the tree.
        get_record_path: Returns the keys from the body to the stream's records.
    """

    def __init__(
        self, session: Session, nodes: list[TreeNode], get_record_path: Callable[[], tuple[str, ...] | None]
    ) -> None:
        self._session = session
        self._get_record_path = get_record_path
        self._nodes_by_id: dict[str, TreeNode] = {}
        self._expanded_ids: list[str] = []
        self._selected_id: str | None = None
        self._action_row = add_box("line wrap picks")
        tree_nodes = [self._convert_node(node, node.label, is_expanded=node.kind != "note") for node in nodes]
        with add_box("tree-area"):
            tree = ui.tree(tree_nodes, on_select=lambda event: self._select_node(event.value))
        tree.props("dense no-transition no-connectors").add_slot("default-header", _NODE_TEMPLATE)
        tree.expand(self._expanded_ids)
        self.update_actions()

    def update_actions(self) -> None:
        """Show the actions for the selected value, which depend on the stream's current settings."""
        node = self._nodes_by_id.get(self._selected_id or "")
        picks = []
        if node and node.kind != "note":
            session = self._session
            streams = session.document.get_value(("streams",))
            picker = StreamPicker(streams, session.item_index, session.item_name, self._get_record_path())
            picks = picker.find_picks(Selection(node.path, node.kind, node.text))
        with self._action_row.clear():
            for pick in picks:
                add_button(pick.label, None, partial(self._apply_pick, pick)).classes("small accent")
            if not picks:
                ui.label("Select a value to use it as the records, a key, the next page or a column.").classes("muted")

    def _convert_node(self, node: TreeNode, node_id: str, *, is_expanded: bool) -> dict[str, Any]:
        """Return the node for the tree element. Of a list, only the first item is expanded."""
        while node_id in self._nodes_by_id:
            node_id += "/"
        self._nodes_by_id[node_id] = node
        if is_expanded and node.children and len(node.path) < _EXPANDED_DEPTH:
            self._expanded_ids.append(node_id)
        children = [
            self._convert_node(
                child, f"{node_id}/{child.label}", is_expanded=is_expanded and (node.kind != "list" or index == 0)
            )
            for index, child in enumerate(node.children)
        ]
        return {"id": node_id, "label": node.label, "text": node.text, "kind": node.kind, "children": children}

    def _select_node(self, node_id: str | None) -> None:
        self._selected_id = node_id
        self.update_actions()

    async def _apply_pick(self, pick: Pick) -> None:
        session = self._session
        answer = ""
        if pick.prompt:
            prompt = Prompt(pick.prompt, pick.default_answer, pick.hint, pick.is_answer_required)
            answers = await prompt_for_texts(session, pick.label, [prompt], "Apply")
            if answers is None:
                return
            answer = answers[0]

        stream_count = len(session.document.item_names)
        session.apply_edits(pick.build_edits(answer))
        if len(session.document.item_names) > stream_count:
            session.navigate(session.view, stream_count)
