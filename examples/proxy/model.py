"""A stand-in for a model server, so that the example needs no API key: `python model.py [PORT]`.

It calls the tool that a message names, and otherwise repeats what it was shown.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


def choose(request):
    last = request["messages"][-1]
    for tool in request.get("tools", []):
        name = tool["function"]["name"]
        if last["role"] == "user" and name in last["content"]:
            call = {"id": "1", "type": "function", "function": {"name": name, "arguments": "{}"}}
            return {"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
    return {"message": {"content": f"I was shown: {last['content']}"}, "finish_reason": "stop"}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choose(request)]}).encode())


server = HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000), Model)
print(f"ready: model at http://127.0.0.1:{server.server_port}/v1", flush=True)
server.serve_forever()
