"""Start-up does not import libraries that a typical config does not need."""

import subprocess
import sys

SCRIPT = """
import sys
import tap_rest.cli, target_rest.cli
from tap_rest import RestTap

streams = [{"name": "orders", "path": "/orders"}, {"name": "lines", "parent": "orders", "path": "/{{ parent.id }}"}]
RestTap(config={"base_url": "http://127.0.0.1", "streams": streams}).close()
print(sorted(sys.modules.keys() & {"jinja2", "lxml", "pyarrow", "rich", "sqlite3"}))
"""


def test_typical_config_imports_no_optional_library():
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)

    assert output.strip() == "[]"
