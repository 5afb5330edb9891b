"""`env` values come from the `.env` file of the working directory, unless the environment has them."""


def test_environment_takes_precedence_over_the_dotenv_file(cli):
    api = cli.start_server(lambda request: [])
    cli.write_file(".env", "\ufeffFIRST_VALUE=file\r\nexport SECOND_VALUE='file'\r\nHTTP_PROXY=invalid\r\n")
    cli.env["SECOND_VALUE"] = "environment"
    cli.run_tap(api, {"params": {"a": "{{ env.FIRST_VALUE }}", "b": "{{ env.SECOND_VALUE }}"}}).assert_success()
    assert api.requests[0].query == {"a": "file", "b": "environment"}
