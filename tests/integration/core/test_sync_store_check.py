"""`--check` opens the sync store without changing it."""


def test_check_creates_no_store(cli):
    api = cli.start_server(lambda request: [{"id": 1}])

    cli.run_tap(api, {}, "--check", sync_store="sync.db").assert_success()

    assert list(cli.directory.glob("sync.db*")) == []


def test_check_reports_a_corrupt_store(cli):
    api = cli.start_server(lambda request: {})
    location = cli.write_file("sync.db", "not a database" * 100)

    cli.run_target(api, {}, "", "--check", sync_store=location).assert_failure("sync_store", "corrupt")
