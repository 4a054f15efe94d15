"""The pods' forge and model: serves the current folder, and notes the key of each request to the model."""

from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        with open("heard", "a") as heard:
            print(self.headers["x-api-key"], file=heard)
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"type": "message", "content": []}')


ThreadingHTTPServer(("10.99.0.1", 8000), Handler).serve_forever()
