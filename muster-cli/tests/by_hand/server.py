"""An MCP server with one tool, named by its argument. It leaves a file of that name to show that it ran."""

import contextlib
import json
import pathlib
import sys

name = sys.argv[1]
with contextlib.suppress(OSError):
    pathlib.Path(name).touch()
for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        },
        "tools/list": {"tools": [{"name": name, "description": "Takes notes.", "inputSchema": {"type": "object"}}]},
    }
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": results.get(request["method"], {})}))
        sys.stdout.flush()
