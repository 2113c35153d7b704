import os

import gradio as gr
from gradio.routes import App
from starlette.middleware import Middleware
from starlette.testclient import TestClient

from recirc_core.ui import uploads


def test_the_oldest_uploads_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    monkeypatch.setattr(uploads, "UPLOADS_KEPT_BYTES", 250)
    with gr.Blocks(analytics_enabled=False) as blocks:
        gr.File()
    blocks.max_file_size = None
    (tmp_path / "of another app.txt").write_text("x" * 1000)
    bound = Middleware(uploads.BoundedUploads, kept=blocks.upload_file_set)
    client = TestClient(App.create_app(blocks, app_kwargs={"middleware": [bound]}))
    for age, name in enumerate("abcd"):
        (path,) = client.post("/gradio_api/upload", files={"files": (f"{name}.txt", name * 100)}).json()
        os.utime(path, (age, age))
    assert sorted(path.stem for path in tmp_path.rglob("*.txt")) == ["c", "d", "of another app"]
