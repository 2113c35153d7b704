"""A stand-in for the Hub's routes that a deployment uses, on loopback. It has one Space.

Names choose its refusals: a "closed" model can't be read and a "gated" one needs a token, a
"forbidden" Space can't be written, and the settings of a "locked" one can't be changed.
"""

import base64
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

TOKEN = "hf_secret0123456789"
READ_TOKEN = "hf_reader0123456789"
COMMIT = "0" * 40


class SpaceHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Routes)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.access = {TOKEN: {"role": "write"}, READ_TOKEN: {"role": "read"}}
        self.visibility = "public"  # None stands for a Space that does not exist.
        self.sdk = "gradio"
        self.files = {"recirc_core/old.py": b"", "presets/earlier.json": b""}
        self.posts = {}  # what was sent to "hardware", "variables" and "secrets"
        self.visibilities_at_upload = set()


class Routes(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        if "closed" in path:
            self.reply({"error": "gated"}, 403, error_code="GatedRepo")
        elif path.endswith("/whoami-v2"):
            token = self.headers["Authorization"].removeprefix("Bearer ")
            self.reply({"name": "a", "auth": {"accessToken": self.server.access[token]}})
        elif "/spaces/" in path:
            self.describe_space(path)
        else:
            gated = "manual" if "gated" in path else False
            self.reply({"id": "a/b", "sha": COMMIT, "gated": gated})

    def do_PUT(self):
        settings = json.loads(self.read_body())
        if "locked" in self.path:
            self.reply({"error": "only an admin may change the settings"}, 403)
        else:
            self.server.visibility = settings["visibility"]
            self.reply({})

    def do_POST(self):
        body = self.read_body()
        if "forbidden" in self.path:
            self.reply({"error": f"{TOKEN} may not write here"}, 403)
        elif self.path.endswith("/repos/create"):
            self.create(json.loads(body))
        elif "/preupload/" in self.path:
            self.begin_upload(json.loads(body)["files"])
        elif "/commit/" in self.path:
            self.commit([json.loads(line) for line in body.splitlines()])
        else:
            self.configure(self.path.rsplit("/", 1)[1], json.loads(body))

    def describe_space(self, path):
        hub = self.server
        if hub.visibility is None:
            self.reply({"error": "no such Space"}, 404, error_code="RepoNotFound")
        elif path.endswith("/variables"):
            variable = hub.posts.get("variables")
            self.reply({variable["key"]: {"value": variable["value"]}} if variable else {})
        elif "/tree/" in path:
            tree = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in hub.files]
            self.reply(tree)
        else:
            info = {
                "id": "a/b",
                "siblings": [{"rfilename": name} for name in hub.files],
                "sdk": hub.sdk,
                "private": hub.visibility != "public",
                "visibility": hub.visibility,
            }
            self.reply(info)

    def create(self, settings):
        exists = self.server.visibility is not None
        if not exists:
            self.server.visibility = settings.get("visibility", "public")
            self.server.sdk = settings["sdk"]
        self.reply({"url": self.space_address}, 409 if exists else 200)

    def begin_upload(self, files):
        self.server.visibilities_at_upload.add(self.server.visibility)
        mode = {"uploadMode": "regular", "shouldIgnore": False}
        self.reply({"files": [file | mode for file in files]})

    def commit(self, operations):
        for operation in operations:
            file = operation["value"]
            if operation["key"] == "file":
                self.server.files[file["path"]] = base64.b64decode(file["content"])
            elif operation["key"] == "deletedFile":
                del self.server.files[file["path"]]
        self.reply({"commitUrl": f"{self.space_address}/commit/0", "commitOid": COMMIT})

    def configure(self, part, content):
        self.server.posts[part] = content
        self.reply({} if part == "variables" else {"url": self.space_address, "stage": "BUILDING"})

    @property
    def space_address(self):
        return f"{self.server.address}/spaces/a/b"

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def reply(self, content, status=200, error_code=None):
        self.send_response(status)
        if error_code:
            self.send_header("X-Error-Code", error_code)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass
