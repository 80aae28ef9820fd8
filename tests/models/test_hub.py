"""Downloads, through the real client, from a mock hub on loopback."""

import hashlib
import json
import re
import shlex
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import filelock
import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants

from transnormal2_core import load_predictor
from transnormal2_core.errors import UserError
from transnormal2_core.model_store.catalog import RELEASE_BASE_REPOSITORY, RELEASE_REPOSITORY
from transnormal2_core.model_store.hub import fetch_files, get_login_command, is_downloaded

COMMIT = "1" * 40


class MockHubHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_GET(self):
        path = self.path.partition("?")[0]
        state = self.server.state
        state.request_count += 1
        name, rest = re.match(r"(?:/api/models)?/([^/]+/[^/]+)(.*)", path).groups()
        if name not in state.repositories:
            return self.send_reply(401, X_Error_Code="RepoNotFound")
        root = state.repositories[name]
        gated = name == RELEASE_BASE_REPOSITORY
        files = {file.relative_to(root).as_posix(): file.read_bytes() for file in root.rglob("*") if file.is_file()}
        if rest == "" or rest.startswith("/revision"):
            siblings = [{"rfilename": file, "size": len(content)} for file, content in files.items()]
            return self.send_reply(
                200, json.dumps({"id": name, "sha": COMMIT, "gated": gated, "siblings": siblings}).encode()
            )
        if gated and self.headers["Authorization"] != "Bearer accepted":
            return self.send_reply(403, X_Error_Code="GatedRepo")
        if rest.startswith("/tree"):
            tree = [
                {"type": "file", "path": f, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for f, c in files.items()
            ]
            return self.send_reply(200, json.dumps(tree).encode())
        content = files.get(file := rest.removeprefix(f"/resolve/{COMMIT}/"), b"")
        state.sent_files += [file] * (self.command == "GET")
        return self.send_reply(200, content, X_Repo_Commit=COMMIT, ETag=hashlib.sha1(content).hexdigest())

    do_HEAD = do_GET


@pytest.fixture
def hub(tiny_flux, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler)
    server.state = SimpleNamespace(
        repositories={RELEASE_BASE_REPOSITORY: tiny_flux[0], RELEASE_REPOSITORY: tiny_flux[1]},
        sent_files=[],
        request_count=0,
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
    monkeypatch.setenv("TRANSNORMAL2_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("HF_TOKEN", "accepted")
    yield server.state
    server.shutdown()
    server.server_close()


def test_release_is_announced_downloaded_and_then_loads_offline(hub, tiny_flux, tmp_path, caplog, monkeypatch):
    caplog.set_level("INFO", "transnormal2_core")
    image = np.zeros((32, 32, 3), np.uint8)
    expected = load_predictor(tiny_flux[1], base_model=str(tiny_flux[0]))(image).normal
    assert np.array_equal(load_predictor("transnormal2")(image).normal, expected)
    assert re.search(rf"Downloading [\d.]+ GB of {RELEASE_BASE_REPOSITORY}. Licence: non-commercial", caplog.text)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert np.array_equal(load_predictor("transnormal2")(image).normal, expected)
    shutil.rmtree(tmp_path / "cache")
    assert np.array_equal(load_predictor("transnormal2")(image).normal, expected)


@pytest.mark.parametrize(("token", "message"), [("", "No token was found"), ("other", "no access yet")])
def test_gated_base_error_explains_how_to_log_in(hub, monkeypatch, token, message):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UserError, match=f"gated.*{message}.*accept its licence.*hf auth login"):
        load_predictor("transnormal2")


def test_unknown_or_unreachable_model_error_names_the_cause(hub, monkeypatch):
    with pytest.raises(UserError, match="neither a directory nor a model"):
        load_predictor("some/typo")
    with pytest.raises(UserError, match="Did you mean 'transnormal2'"):
        load_predictor("transnormal")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="Go online"):
        load_predictor("transnormal2")


def test_disk_and_memory_are_checked_before_weights_are_downloaded(hub, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="are free on the device"):
        patch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
        load_predictor("transnormal2")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(UserError, match="larger disk"):
        load_predictor("transnormal2")
    assert "transformer/config.json" in hub.sent_files
    assert not [name for name in hub.sent_files if "/" in name and name.endswith(".safetensors")]


def test_partial_files_are_removed_unless_their_download_is_running(hub, tmp_path):
    name = f"models--{RELEASE_BASE_REPOSITORY.replace('/', '--')}"
    blobs = tmp_path / "hub" / name / "blobs"
    blobs.mkdir(parents=True)
    for etag in ("killed", "running"):
        (blobs / f"{etag}.1234abcd.incomplete").touch()
    with filelock.FileLock(tmp_path / "hub/.locks" / name / "running.lock"):
        fetch_files(RELEASE_REPOSITORY, ["config.json"])
    assert [path.name for path in blobs.iterdir()] == ["running.1234abcd.incomplete"]


def test_cached_files_are_not_requested_again_and_a_deleted_one_is(hub):
    patterns = ["config.json", "grm.safetensors"]
    assert not is_downloaded(RELEASE_REPOSITORY, patterns)
    directory = fetch_files(RELEASE_REPOSITORY, patterns)
    hub.request_count = 0
    assert fetch_files(RELEASE_REPOSITORY, patterns) == directory
    assert hub.request_count == 0
    (directory / "grm.safetensors").unlink()
    assert not is_downloaded(RELEASE_REPOSITORY, patterns)
    assert (fetch_files(RELEASE_REPOSITORY, patterns) / "grm.safetensors").is_file()


@pytest.mark.parametrize("name", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_download_succeeds_with_a_timeout_beyond_the_range_of_epoll(hub, monkeypatch, name):
    monkeypatch.setattr(constants, name, 10**9)
    assert (fetch_files(RELEASE_REPOSITORY, ["config.json"]) / "config.json").is_file()


@pytest.mark.platforms("linux", "darwin")
def test_login_command_runs_with_an_empty_path_variable():
    program = shlex.split(get_login_command())[0]
    assert subprocess.run([program, "auth", "login", "--help"], env={"PATH": ""}, capture_output=True).returncode == 0
