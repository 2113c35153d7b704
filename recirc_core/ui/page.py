"""The whole page.

It keeps nothing of any visitor: their work is in their browser, and jobs are in the service.
"""

from collections.abc import Callable, Iterable
from typing import Any

import gradio as gr

from recirc_core.serving.job_table import JOBS_AT_ONCE
from recirc_core.serving.service import Service
from recirc_core.ui.components.form import QUIET_EVENT, Form
from recirc_core.ui.components.setting_bar import setting_bar
from recirc_core.ui.components.widgets import html
from recirc_core.ui.plan import JobRequest
from recirc_core.ui.server.browser_cache import scripts_folder
from recirc_core.ui.server.calls import Calls
from recirc_core.ui.server.cleaner import GRADIO_DELETE_CACHE
from recirc_core.ui.server.endpoints import add_endpoints
from recirc_core.ui.server.runner import Runner
from recirc_core.ui.tabs import lay_out_tabs

TITLE = "Recirculation Explorer"
# The bridge is a hidden component that loads the scripts. They fire its two events: "redraw" to
# update Gradio's components, and "begin" to start a job. Until the scripts have loaded, a stub
# ignores whatever the controls report.
_BRIDGE_SCRIPT = """
window.recirc = { entered() {} };
const gradio = {
  redraw: () => trigger("redraw"),
  begin: (request) => trigger("begin", { request }),
};
import(`${gradio_config.root}/recirc/SCRIPTS/main.js`).then((main) => main.open(gradio));
"""


class Page:
    """The Gradio app, as `blocks`, and the `calls` that its scripts make."""

    def __init__(self, service: Service, endpoints: Iterable[Callable[..., Any]] = ()) -> None:
        form = Form(service.catalog)
        self._runner = Runner(service, form.menus)
        self.calls = Calls(service, form, self._runner)
        self.blocks = gr.Blocks(
            title=TITLE, analytics_enabled=False, fill_width=True, delete_cache=GRADIO_DELETE_CACHE
        )
        with self.blocks:
            html("shell.frame")
            with gr.Column(elem_id="work"):
                setting_bar(form)
                lay_out_tabs(form)
            bridge_script = _BRIDGE_SCRIPT.replace("SCRIPTS", scripts_folder())
            bridge = gr.HTML(js_on_load=bridge_script, elem_id="bridge")
            form.wire(bridge)
            # A job begins in Gradio's queue, since only an event there carries the token by which
            # ZeroGPU, Hugging Face's shared GPU, finds the visitor's quota.
            bridge.begin(self._begin, concurrency_limit=JOBS_AT_ONCE, **QUIET_EVENT)
            add_endpoints(endpoints)

    def _begin(self, event: gr.EventData, request: gr.Request) -> None:
        self._runner.start(request.username or "", JobRequest.model_validate(event.request))
