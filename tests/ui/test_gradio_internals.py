import gc
import os
import weakref
from datetime import timedelta

import gradio as gr
from gradio.state_holder import StateHolder

from recirc_core.ui.components.session import Session
from recirc_core.ui.server.gradio_internals import forget_closed_sessions, remove_empty_uploads


def test_only_visitors_who_left_long_ago_are_forgotten():
    with gr.Blocks(analytics_enabled=False) as blocks:
        state = gr.State(Session(""))
    sessions, sessions_left = StateHolder(), {}
    sessions.set_blocks(blocks)
    for name, closed, hours in (("gone", True, 1), ("just left", True, 0), ("reading", False, 5)):
        sessions_left[name], sessions[name].is_closed = weakref.ref(sessions[name][state._id]), closed
        sessions.time_last_used[name] -= timedelta(hours=hours)
    forget_closed_sessions(sessions)
    gc.collect()
    assert [name for name, session in sessions_left.items() if session()] == ["just left", "reading"]


def test_only_what_is_empty_and_old_is_litter(tmp_path):
    for folder in ("a" * 64, "b" * 64):
        (tmp_path / folder).mkdir()
    for name, content in {"tmpold": "", "tmpfull": "text", f"{'b' * 64}/upload.txt": "text"}.items():
        (tmp_path / name).write_text(content)
    for path in tmp_path.iterdir():
        os.utime(path, (0, 0))
    (tmp_path / "tmpnew").touch()
    remove_empty_uploads(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b" * 64, "tmpfull", "tmpnew"]
