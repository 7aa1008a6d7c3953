"""A fake that is a program. It notes its id in the folder that PIDS names."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

notes = []


class Notes(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps(notes).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        notes.append(self.rfile.read(int(self.headers["content-length"])).decode())
        self.do_GET()


if __name__ == "__main__":
    if folder := os.environ.get("PIDS"):
        Path(folder, str(os.getpid())).touch()
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Notes).serve_forever()
