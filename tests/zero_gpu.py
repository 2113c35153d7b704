"""ZeroGPU with no GPU, which `python -m tests.zero_gpu` runs app.py under.

It is the real `spaces` package, with stand-ins for its scheduler and for its patching of torch.
"""

import argparse
import base64
import itertools
import json
import math
import os
import runpy
import signal
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

# For this card, `spaces` multiplies each duration by 1.5.
CARD = "NVIDIA RTX PRO 6000 Blackwell Server Edition"
MEMORY_BYTES = {"large": 48e9, "xlarge": 96e9}
QUOTA_FOR_A_SECOND = {"large": 1, "xlarge": 2}
POLL_SECONDS = 0.02  # Shutting the scheduler down takes this long.

# `spaces` tells the three refusals apart by the wait that they name.
WAIT_IF_TOO_LONG = -1
WAIT_IF_NO_RUNS_LEFT = 0
WAIT_IF_NO_QUOTA_LEFT = 24 * 3600


@dataclass
class RunningCall:
    seconds: int
    gpu_size: str
    started_at: float = field(default_factory=time.monotonic)
    abort: threading.Timer | None = None


@dataclass
class Platform:
    """ZeroGPU's scheduler, for one visitor. A test sets the first fields, and reads the others."""

    quota: float = 120  # an anonymous visitor's, in seconds
    runs: float = math.inf  # how many the visitor may start
    longest_call: float = 120  # in seconds of quota
    token_seconds: float = 300
    extra_seconds: float = 0  # for how long each call is taken to last, beyond its real time
    slowness: float = 1  # how many real seconds count as one of the GPU's
    weight_scale: float = 1  # how many bytes each byte of a model is taken for

    used: float = 0  # of the quota
    weights: float = 0  # the bytes of all models that were moved to the GPU
    granted: list = field(default_factory=list)  # the quota that each admitted call asked for
    refused: list = field(default_factory=list)
    running: dict = field(default_factory=dict)  # calls, by the index of their GPU
    worker_pids: dict = field(default_factory=dict)  # by the index of their GPU

    def now(self):
        return time.time() + self.extra_seconds * len(self.granted)

    def token(self):
        """Return a fresh token: a JSON web token with nothing but its expiry."""
        claims = json.dumps({"exp": self.now() + self.token_seconds})
        return f".{base64.urlsafe_b64encode(claims.encode()).decode()}."

    def click(self):
        """Give this thread a request with a fresh token, as Gradio does for an event."""
        from gradio.context import LocalContext
        from starlette.datastructures import Headers

        LocalContext.request.set(SimpleNamespace(headers=Headers({"x-ip-token": self.token()})))

    def attach(self, gpu_size):
        """Stand in for a new worker's moving every model to its GPU."""
        if self.weights > MEMORY_BYTES[gpu_size]:
            raise MemoryError(f"CUDA out of memory: {self.weights / 1e9:.0f} GB of weights")

    # The scheduler's routes, whose arguments `spaces` names. Each returns a status and a body.

    def schedule(self, durationSeconds, token="", gpuSize="large", **_):
        assert token, "The visitor's token did not reach the call."
        claims = json.loads(base64.urlsafe_b64decode(token.strip(".")))
        if claims["exp"] < self.now():
            return 401, {}
        cost = int(durationSeconds) * QUOTA_FOR_A_SECOND[gpuSize]
        left = int(self.quota - self.used)
        wait = self._wait_for(cost, left)
        if wait is not None:
            self.refused.append(cost)
            return 429, {"left": left, "wait": wait}

        self.granted.append(cost)
        gpu = next(index for index in itertools.count() if index not in self.running)
        self.running[gpu] = RunningCall(int(durationSeconds), gpuSize)
        if gpu in self.worker_pids:
            self._abort_when_overdue(gpu)
        # The worker is handed the UUID, so that is how the size reaches `attach`.
        grant = {"idle": True, "nvidiaIndex": gpu, "nvidiaUUID": gpuSize, "allowToken": str(gpu)}
        return 200, grant

    def allow(self, allowToken, pid):
        """A new worker calls this once, as it starts."""
        gpu = int(allowToken)
        self.worker_pids[gpu] = int(pid)
        self._abort_when_overdue(gpu)
        return 200, {}

    def release(self, allowToken, **_):
        call = self.running.pop(int(allowToken))
        if call.abort:
            call.abort.cancel()
        seconds = (time.monotonic() - call.started_at) / self.slowness + self.extra_seconds
        self.used += seconds * QUOTA_FOR_A_SECOND[call.gpu_size]
        return 200, {}

    def startup_report(self):
        return 200, {}

    def _wait_for(self, cost, left):
        """Return the wait that the call's refusal names, or None to admit the call."""
        if cost > self.longest_call:
            return WAIT_IF_TOO_LONG
        if len(self.granted) >= self.runs:
            return WAIT_IF_NO_RUNS_LEFT
        if cost > left:
            return WAIT_IF_NO_QUOTA_LEFT
        return None

    def _abort_when_overdue(self, gpu):
        call = self.running[gpu]
        if call.abort:
            call.abort.cancel()
        call.abort = threading.Timer(
            call.seconds * self.slowness, os.kill, [self.worker_pids[gpu], signal.SIGKILL]
        )
        call.abort.daemon = True
        call.abort.start()


class SchedulerRoutes(BaseHTTPRequestHandler):
    """Passes each request to the platform's method of the same name, one at a time."""

    lock = threading.Lock()

    def do_POST(self):
        address = urlsplit(self.path)
        route = getattr(self.server.platform, address.path.strip("/").replace("-", "_"))
        with self.lock:
            status, content = route(**dict(parse_qsl(address.query)))
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def emulated(platform):
    """Have `spaces` and the app take this process for a Space on this platform."""
    with _serving(platform) as address:
        environment = {"SPACES_ZERO_GPU": "true", "SPACES_ZERO_DEVICE_API_URL": address}
        with mock.patch.dict(os.environ, environment), _without_cuda(platform, address):
            yield platform


@contextmanager
def _serving(platform):
    """Serve the platform's routes on loopback, and yield their address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), SchedulerRoutes) as server:
        server.platform = platform
        threading.Thread(target=server.serve_forever, args=[POLL_SECONDS], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def _without_cuda(platform, address):
    """Replace what `spaces` and the app would do with a GPU by the platform's bookkeeping."""
    # The stand-in for this module must be there before `spaces` is first imported.
    torch_patching = sys.modules.setdefault("spaces.zero.torch", SimpleNamespace())
    torch_patching.init = platform.attach
    torch_patching.pack = lambda: platform.weights
    for name in ("enter_mode", "patch", "unpatch", "move", "size", "is_in_bad_fork"):
        setattr(torch_patching, name, lambda **_: 0)

    import spaces.zero.config
    from transformers import PreTrainedModel

    def move_to_gpu(model, device):
        real_bytes = sum(weight.nbytes for weight in model.parameters())
        platform.weights += platform.weight_scale * real_bytes
        return model

    spaces.zero.config.get_config.cache_clear()
    card = f"Model: {CARD}"
    with (
        mock.patch.multiple(spaces.config.Config, zero_gpu=True, zero_device_api_url=address),
        mock.patch.object(spaces.zero.config, "_read_gpu_information", return_value=card),
        mock.patch.object(PreTrainedModel, "to", move_to_gpu),
    ):
        yield


def _add_token_to_requests(platform):
    """Do what the proxy in front of a Space does."""
    from gradio.routes import App

    serve = App.__call__

    async def serve_with_token(app, scope, receive, send):
        token_header = (b"x-ip-token", platform.token().encode())
        scope["headers"] = [*scope.get("headers", []), token_header]
        await serve(app, scope, receive, send)

    App.__call__ = serve_with_token


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--quota", "--runs", "--token-seconds", "--extra-seconds", "--slowness"):
        parser.add_argument(option, type=float, default=argparse.SUPPRESS)
    options, arguments_of_app = parser.parse_known_args()
    platform = Platform(**vars(options))
    with emulated(platform):
        _add_token_to_requests(platform)
        app = str(Path(__file__).parents[1] / "app.py")
        sys.argv = [app, *arguments_of_app]
        runpy.run_path(app, run_name="__main__")


if __name__ == "__main__":
    main()
