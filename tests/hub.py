"""A mock Hugging Face Hub on loopback that supports downloads and pushes."""

import base64
import hashlib
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, hf_api

TOKEN = "hf_mock"


@dataclass
class Repository:
    private: bool = False
    refs: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)

    def get_files(self, revision="main"):
        return self.commits.get(self.refs.get(revision, revision))


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.uploads, self.requests = {}, {}, []
        self.status = None  # If set, the status code of every response.
        self.transfer_fault = None  # Applied to safetensors files: "truncated" or "corrupted".
        # Keyed by index in `requests`: a status code, or "disconnect" to close without a response.
        self.request_faults = {}
        self.is_unresponsive = False
        self.shutdown_event = threading.Event()

    def add(self, repo_id, files, ref="main", private=False):
        """Commit `files`, a directory or a dict of file names and bytes. Return the commit hash."""
        if not isinstance(files, dict):
            files = {path.name: path.read_bytes() for path in files.iterdir()}
        repo = self.repos.setdefault(repo_id, Repository(private))
        commit_hash = hashlib.sha1(f"{repo_id} {len(repo.commits)}".encode()).hexdigest()
        repo.commits[commit_hash] = (repo.get_files(ref) or repo.get_files() or {}) | files
        repo.refs[ref] = commit_hash
        return commit_hash

    def stop(self):
        self.shutdown_event.set()
        self.shutdown()
        self.server_close()


class RequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def write_response(self, status, body=b"", headers=None, content_length=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": content_length or len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def route_request(self):
        hub, path = self.server, urlsplit(self.path).path
        status = hub.request_faults.get(len(hub.requests), hub.status)
        hub.requests.append(f"{self.command} {path}")
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_authenticated = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if hub.is_unresponsive:
            return hub.shutdown_event.wait()
        if status == "disconnect":
            return None
        if status:
            return self.write_response(status)
        if self.command == "POST" and not is_authenticated:
            return self.write_response(401, {"error": "Invalid username or password."})
        for pattern, handle_route in ROUTES.items():
            if match := re.fullmatch(pattern.replace("REPO", "([^/]+/[^/]+)"), path):
                arguments = [unquote(part) for part in match.groups()]
                if "REPO" in pattern:
                    repo = hub.repos.get(arguments[0])
                    if repo is None or (repo.private and not is_authenticated):
                        return self.write_response(401, headers={"X-Error-Code": "RepoNotFound"})
                return handle_route(self, *arguments)
        return self.write_response(404)

    do_GET = do_HEAD = do_POST = do_PUT = route_request

    def serve_file(self, repo_id, revision, filename):
        repo = self.server.repos[repo_id]
        if (files := repo.get_files(revision)) is None:
            return self.write_response(404, headers={"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": repo.refs.get(revision, revision)}
        if filename not in files:
            return self.write_response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        content, is_lfs_file = files[filename], filename.endswith(".safetensors")
        headers["ETag"] = (hashlib.sha256 if is_lfs_file else hashlib.sha1)(content).hexdigest()
        faulty_bodies = {"truncated": content[: len(content) // 2], "corrupted": content[:-4] + b"\xff" * 4}
        body = faulty_bodies.get(self.server.transfer_fault, content) if is_lfs_file else content
        return self.write_response(200, body, headers, len(content))

    def create_repo(self):
        request = json.loads(self.body)
        repo_id = f"{request['organization']}/{request['name']}"
        exists = repo_id in self.server.repos
        if not exists:
            is_private = request.get("private") or request.get("visibility") == "private"
            self.server.add(repo_id, {}, private=is_private)
        self.write_response(409 if exists else 200, {"url": f"{self.server.url}/{repo_id}"})

    def get_model_info(self, repo_id):
        self.write_response(200, {"id": repo_id, "private": self.server.repos[repo_id].private})

    def create_branch(self, repo_id, branch):
        refs = self.server.repos[repo_id].refs
        refs.setdefault(branch, refs["main"])
        self.write_response(200, {})

    def get_upload_modes(self, repo_id, revision):
        modes = [
            {"path": file["path"], "shouldIgnore": False}
            | {"uploadMode": "lfs" if file["path"].endswith(".safetensors") else "regular"}
            for file in json.loads(self.body)["files"]
        ]
        self.write_response(200, {"files": modes})

    def get_upload_urls(self, repo_id):
        objects = [
            item | {"actions": {"upload": {"href": f"{self.server.url}/upload/{item['oid']}"}}}
            for item in json.loads(self.body)["objects"]
        ]
        self.write_response(200, {"transfer": "basic", "objects": objects})

    def store_upload(self, oid):
        if self.server.transfer_fault != "truncated":
            self.server.uploads[oid] = self.body
            self.write_response(200)

    def create_commit(self, repo_id, revision):
        files = {}
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.server.uploads[value["oid"]]
        commit_hash = self.server.add(repo_id, files, revision)
        commit_url = f"{self.server.url}/{repo_id}/commit/{commit_hash}"
        self.write_response(200, {"commitUrl": commit_url, "commitOid": commit_hash})


ROUTES = {
    "/api/repos/create": RequestHandler.create_repo,
    "/api/validate-yaml": lambda handler: handler.write_response(200, {}),
    "/api/models/REPO": RequestHandler.get_model_info,
    "/api/models/REPO/branch/(.+)": RequestHandler.create_branch,
    "/api/models/REPO/preupload/(.+)": RequestHandler.get_upload_modes,
    "/api/models/REPO/commit/(.+)": RequestHandler.create_commit,
    "/REPO.git/info/lfs/objects/batch": RequestHandler.get_upload_urls,
    "/upload/(.+)": RequestHandler.store_upload,
    "/REPO/resolve/([^/]+)/(.+)": RequestHandler.serve_file,
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty Hub and cache for this process and its children. In-process retries have no delay."""
    server, home = MockHub(), tmp_path / "hf-home"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    paths = {
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_ASSETS_CACHE": str(home / "assets"),
        "HF_TOKEN_PATH": str(home / "token"),
    }
    for name, value in (paths | {"HF_ENDPOINT": server.url, "HF_HUB_DISABLE_XET": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url_template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    settings = {"ENDPOINT": server.url, "HUGGINGFACE_CO_URL_TEMPLATE": url_template}
    for name, value in (paths | settings | {"HF_HUB_DISABLE_XET": True, "HF_HUB_OFFLINE": False}).items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    time_without_sleep = SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None})
    for module in (
        "huggingface_hub.file_download",
        "huggingface_hub.utils._http",
        "cos_cli.weights.download",
    ):
        monkeypatch.setattr(f"{module}.time", time_without_sleep)
    yield server
    server.stop()


@pytest.fixture
def bundled_directory(tmp_path, monkeypatch):
    """An empty directory that replaces the directory of the bundled weights in this process."""
    directory = tmp_path / "bundled"
    directory.mkdir()
    monkeypatch.setattr("cos_cli.weights.registry.get_bundled_directory", lambda: directory)
    return directory
