"""Picking settings in a response, and responses that must not harm the page."""

import threading

from playwright.sync_api import expect

from tests.support.server import MockResponse

ORDER = {"id": 1, "buyer": {"city": "Oslo"}, "lines": [{"sku": "a-1", "taxes": [{"rate": 25}]}]}
MARKUP = '<img src=x onerror="window.isInjected = true">{{ 6 * 7 }}'


def open_streams(cli, open_builder, api, *paths):
    config = {"base_url": api.url, "retries": {"attempts": 1}, "streams": [{"path": path} for path in paths]}
    return open_builder(cli.write_file("tap.json", config))


def send_request(builder, stream_name):
    builder.open_screen(stream_name)
    builder.click("Send")


def test_picks_update_the_grid_from_the_cached_response(cli, open_builder):
    api = cli.start_server(lambda request: {"orders": [ORDER], "refunds": [{"id": 7}, {"id": 8}]})
    builder = open_streams(cli, open_builder, api, "/orders")
    grid = builder.page.locator(".grid")
    send_request(builder, "orders")

    builder.pick("body/orders", "Use as records")
    expect(grid).to_contain_text("a-1")
    builder.pick("body/orders/0/id", "Use as primary key")
    expect(grid).to_contain_text("integer, key")
    builder.pick("body/orders/0/buyer/city", "Add as column")
    builder.submit_dialog("Apply")
    expect(grid).to_contain_text("buyer_city")
    builder.pick("body/orders/0/lines", "Add as child table")
    builder.submit_dialog("Apply", Stream_name="lines")
    expect(grid).to_contain_text("_index")
    builder.pick("body/orders/0/lines/0/taxes", "Add as child table")
    builder.submit_dialog("Apply", Stream_name="taxes")
    expect(grid).to_contain_text("rate")
    assert len(api.requests) == 1

    grid.locator(".ag-cell").first.press("Tab")
    expect(builder.page.locator(".cm-content")).to_be_focused()

    builder.open_screen("orders")
    builder.fill("Path", "/other/orders")
    builder.expect_text("The request has changed since this response")
    assert len(api.requests) == 1


def test_proofs_report_overlap_and_an_ignored_bookmark(cli, open_builder):
    def handle_request(request):
        start = int(request.query.get("cursor", 0))
        records = [{"id": index, "at": f"2024-01-0{index + 1}T00:00:00Z"} for index in range(start, start + 3)]
        return {"data": records, "next": None if start else "2"}

    stream = {
        "path": "/items",
        "primary_keys": ["id"],
        "replication_key": "at",
        "params": {"ignored": "{{ since }}"},
        "pagination": {"type": "cursor", "from": "$.next", "param": "cursor"},
    }
    api = cli.start_server(handle_request)
    builder = open_builder(cli.write_file("tap.json", {"base_url": api.url, "streams": [stream]}))
    builder.open_screen("items")
    builder.open_tab("Pagination")
    builder.click("Test pagination")
    builder.expect_statistic("Overlapping records", "1")
    builder.open_tab("Incremental")
    builder.click("Test incremental replication")
    builder.expect_text("The bookmark")
    expect(builder.page.locator(".notice.success")).to_have_count(0)


def test_unusual_responses_are_shown_as_text_and_never_block_the_page(cli, open_builder):
    is_released = threading.Event()
    responses = {
        "/markup": MockResponse([{MARKUP: MARKUP, ":onClick": "window.isInjected = true"}], headers={"X-Note": MARKUP}),
        "/huge": MockResponse({"data": [{"id": index, "text": "x" * 400} for index in range(60_000)]}),
        "/binary": MockResponse(bytes(range(256)) * 100, content_type="application/octet-stream"),
        "/rejected": MockResponse({"message": MARKUP}, 400),
        "/failing": MockResponse(f"<html>{MARKUP}</html>", 500, content_type="text/html"),
    }
    api = cli.start_server(lambda request: responses.get(request.path) or is_released.wait(120))
    builder = open_streams(cli, open_builder, api, "/slow", *responses)

    send_request(builder, "slow")
    builder.expect_text("Sending the request")
    expect(builder.page.get_by_text("No response yet")).to_be_hidden()
    cli.wait_until(lambda: api.requests)
    builder.click("Cancel")
    expect(builder.page.get_by_text("Sending the request")).to_be_hidden()
    is_released.set()

    send_request(builder, "markup")
    expect(builder.page.locator(".grid")).to_contain_text(MARKUP)
    expect(builder.page.locator(".tree-area")).to_contain_text(MARKUP)
    send_request(builder, "huge")
    builder.expect_text("100 of ")
    assert max(map(len, builder.received_texts)) < 500_000
    send_request(builder, "binary")
    expect(builder.page.locator(".tree-area")).to_contain_text("(binary content)")
    builder.click("Raw")
    expect(builder.page.locator(".code:visible")).to_have_text("(binary content)")
    send_request(builder, "failing")
    builder.expect_text("returned HTTP 500")
    send_request(builder, "rejected")
    expect(builder.page.locator(".notices")).to_contain_text(f"HTTP 400: {MARKUP}")

    builder.fill("Path", "/{{ env.UNSET_VARIABLE }}")
    builder.click("Send")
    expect(builder.page.get_by_text("No response", exact=True)).to_be_visible()

    assert builder.page.evaluate("window.isInjected") is None
    expect(builder.page.locator(".view img")).to_have_count(0)
