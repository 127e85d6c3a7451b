import hashlib
import http.server
import json
import threading

import pytest

from onnxruntime_ep_brolly import BrollyError
from onnxruntime_ep_brolly.device import CudaProvider, Device
from onnxruntime_ep_brolly.model_source import find_model
from onnxruntime_ep_brolly.writer import Format

pytestmark = pytest.mark.only_on("cpu")

GPU = CudaProvider(0)
ONNX_COMMUNITY = ["onnx/model.onnx", "onnx/model_q4.onnx", "onnx/model_q4f16.onnx"]
BUILDER = [
    f"{kind}/int4/{file}"
    for kind in ("cpu_and_mobile", "gpu")
    for file in ("m.onnx", "genai_config.json")
]
COMMIT = "1" * 40


def touch(folder, files):
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).touch()


@pytest.mark.parametrize(
    ("files", "on_cpu", "on_gpu"),
    [
        (["a.onnx", "._a.onnx", ".git/b.onnx"], "a.onnx", "a.onnx"),
        (ONNX_COMMUNITY, "onnx/model_q4.onnx", "onnx/model_q4f16.onnx"),
        (ONNX_COMMUNITY + BUILDER, "cpu_and_mobile/int4/m.onnx", "gpu/int4/m.onnx"),
    ],
)
def test_the_variant_suits_the_device(tmp_path, files, on_cpu, on_gpu):
    touch(tmp_path, files)
    assert find_model(str(tmp_path), Format(), device=Device()) == tmp_path / on_cpu
    assert find_model(str(tmp_path), Format(), device=GPU) == tmp_path / on_gpu
    assert find_model(str(tmp_path), Format(), device=GPU, file=on_cpu) == tmp_path / on_cpu
    with pytest.raises(BrollyError, match=f"its ONNX files are: .*{on_gpu}"):
        find_model(str(tmp_path), Format(), device=GPU, file="other.onnx")


def test_a_file_is_picked_however_its_path_is_typed(tmp_path):
    touch(tmp_path, ONNX_COMMUNITY + BUILDER)
    for typed in ("./onnx/model_q4.onnx", "onnx\\model_q4.onnx", "model_q4.onnx"):
        found = find_model(str(tmp_path), Format(), device=GPU, file=typed)
        assert found == tmp_path / "onnx" / "model_q4.onnx"
    with pytest.raises(BrollyError, match="more than one"):
        find_model(str(tmp_path), Format(), device=GPU, file="m.onnx")


def test_a_checkpoint_is_found_further_down(make_checkpoint, tmp_path):
    snapshots = tmp_path / "models--owner--tiny" / "snapshots"
    snapshots.mkdir(parents=True)
    folder = make_checkpoint().folder.rename(snapshots / "first")
    assert find_model(str(snapshots.parent), Format(), device=GPU).exists()
    (snapshots / "second").symlink_to(folder)
    with pytest.raises(BrollyError, match="one of: snapshots/first, snapshots/second"):
        find_model(str(snapshots.parent), Format(), device=GPU)


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "model.onnx_data"])
def test_a_file_that_never_arrived_is_named(make_checkpoint, name):
    folder = make_checkpoint().folder
    if "onnx" in name:
        touch(folder, ["model.onnx", "genai_config.json"])
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 5\n")
    with pytest.raises(BrollyError, match=f"{name} is only a Git LFS pointer"):
        find_model(str(folder), Format(), device=GPU)
    (folder / name).unlink()
    (folder / name).symlink_to("../../blobs/0123")
    with pytest.raises(BrollyError, match=f"{name} is a link to .*0123, which is missing"):
        find_model(str(folder), Format(), device=GPU)


def test_another_format_is_named(tmp_path):
    touch(tmp_path, ["README.md", "tiny.Q4_0.gguf"])
    with pytest.raises(BrollyError, match="does not read GGUF"):
        find_model(str(tmp_path), Format(), device=GPU)


def test_an_adapter_is_not_ignored(make_checkpoint):
    folder = make_checkpoint().folder
    touch(folder, ["adapter_config.json"])
    with pytest.raises(BrollyError, match="adapter_config"):
        find_model(str(folder), Format(), device=GPU)


@pytest.fixture
def hub(make_checkpoint):
    """A stand-in for the hub on this machine, with one repository: owner/tiny."""
    files = {path.name: path.read_bytes() for path in make_checkpoint().folder.iterdir()}
    files["pytorch_model.bin"] = b"not wanted"
    listing = {"id": "owner/tiny", "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
    fetched = set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.rpartition("/")[2]
            is_listing = self.path.partition("?")[0] == "/api/models/owner/tiny"
            is_file = self.path.startswith("/owner/tiny/resolve/") and name in files
            body = json.dumps(listing).encode() if is_listing else files[name] if is_file else b""
            fetched.update([name] if is_file else [])
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", fetched
        server.shutdown()


def test_hub_names_online_and_offline(hub, spawn, tmp_path):
    address, fetched = hub

    def chat(name, offline):
        variables = {"HF_ENDPOINT": address, "HF_HUB_OFFLINE": offline, "no_proxy": "127.0.0.1"}
        variables |= {"HF_HOME": str(tmp_path / "home"), "HF_HUB_CACHE": str(tmp_path / "hub")}
        options = ["--device=cpu", "--prompt=w1", "--max-tokens=3", "--temperature=0"]
        process = spawn("-m", "onnxruntime_ep_brolly", "chat", name, *options, variables=variables)
        out, err = process.communicate(timeout=100)
        assert err.count("\n") == 1, err
        return process.returncode, out or err

    code, message = chat("owner/tiny", offline="1")
    assert code == 1 and "check the connection" in message
    code, message = chat("owner/tinny", offline="0")
    assert code == 1 and "check the spelling" in message
    code, answer = chat("owner/tiny", offline="0")
    assert code == 0 and len(answer.split()) == 3, answer
    assert "model.safetensors" in fetched and "pytorch_model.bin" not in fetched
    assert chat("https://huggingface.co/owner/tiny/tree/main", offline="1") == (0, answer)
