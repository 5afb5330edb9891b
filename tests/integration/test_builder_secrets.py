"""Moving a config's secrets to `.env` does not change its requests."""

from rest_builder.documents.workspace import Workspace

TEXT_BODIES = [
    '{"user": "ann", "password": "hunter\\"5\\u00e9\\\\", "login": {"pwd":22334455}}\n',
    '{"api_key": ["hunter66", "hunter]67"], "url": "/a?token=hunter68", "count": {{ 1 + 1 }}}',
    "client_secret=hunter%2B77&user=ann&password=hunter#78+x",
    'mutation { login(password: "hunter88&token=hunter89") { id } }',
]
XML_BODY = '<in apiKey="hunter&lt;98"><w:Password Type="text">\n  hunter&amp;99\n</w:Password><Key/>1</in>'


def test_requests_are_unchanged_after_the_secrets_have_moved(cli, monkeypatch):
    monkeypatch.chdir(cli.directory)
    api = cli.start_server(lambda request: [{"id": 1}])
    streams = [
        {"name": "encoded", "path": "/encoded?api_key=hunter%2B22+x=/y&limit=1"},
        {"name": "number", "path": "/number", "method": "POST", "body": {"password": 22334455}},
        {"name": "variable", "path": "/variable/{{ vars.api_key }}"},
        {"name": "list", "path": "/list", "params": {"api_key": ["hunter&11", 22334455]}},
        {"name": "body_list", "path": "/body_list", "method": "POST", "body": {"password": ["hunter12", 22334455]}},
        {"name": "xml", "path": "/xml", "method": "POST", "body_format": "xml", "body": XML_BODY},
    ]
    for index, body in enumerate(TEXT_BODIES):
        streams.append({"path": f"/text_{index}", "method": "POST", "body_format": "text", "body": body})
    proxy = api.url.replace("http://", "ann:hunter%4044@")
    config = {"base_url": api.url, "proxy": proxy, "variables": {"api_key": "hunter/33"}, "streams": streams}
    file_name = cli.write_file("tap.json", config)

    def collect_requests():
        api.requests.clear()
        cli.run_command("tap-rest", "--config", file_name).assert_success()
        return sorted((sent.target, sent.body, sent.headers["Proxy-Authorization"]) for sent in api.requests)

    expected_requests = collect_requests()
    document = Workspace(cli.directory, cli.directory).open_file(file_name)
    document.save()

    assert "hunter" not in document.text
    assert "22334455" not in document.text
    assert len(expected_requests) == len(streams)
    assert collect_requests() == expected_requests
