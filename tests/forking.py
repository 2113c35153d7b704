"""Python processes that start with the large libraries already imported.

Importing torch, transformers and Gradio takes longer than most tests do. So one process imports
them, and the others are forked from it. None of our own code is imported there, so each child finds
that as a new interpreter would.

A test of whether those libraries get imported, or of a variable that they read on import, needs
`subprocess`.
"""

import multiprocessing
import os
import runpy
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]

_LONGEST_RUN_SECONDS = 300
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.preloaded"])


@contextmanager
def forked(arguments, output, errors=None, cwd=ROOT, **environment):
    """Run what `python ARGUMENTS` would, give its process, and kill whatever is left afterwards.

    It prints to the file `output`. Its errors go to the file `errors`, or else to this process's.
    """
    output.write_bytes(b"")
    words = [str(argument) for argument in arguments]
    process = _FORKS.Process(
        target=_run, args=(words, output, errors, cwd, os.environ | environment)
    )
    process.start()
    try:
        yield process
    finally:
        if process.is_alive():
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
        process.join()


def output_of(arguments, folder, cwd=ROOT, **environment):
    """Run a process to a good end, and return what it printed. That is kept in `folder`."""
    output = folder / "printed.txt"
    with forked(arguments, output, cwd=cwd, **environment) as process:
        process.join(_LONGEST_RUN_SECONDS)
    assert process.exitcode == 0
    return output.read_text(encoding="utf-8")


def _run(arguments, output, errors, cwd, environment):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for stream, path in ((sys.stdout, output), (sys.stderr, errors)):
        if path:
            os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream.fileno())
            stream.reconfigure(line_buffering=True)

    match arguments:
        case ["-m", module, *rest]:
            _set_up_interpreter(module, rest, first_path=cwd)
            runpy.run_module(module, run_name="__main__")
        case ["-c", code, *rest]:
            _set_up_interpreter("-c", rest, first_path=cwd)
            exec(code, {"__name__": "__main__"})
        case [script, *rest]:
            _set_up_interpreter(script, rest, first_path=Path(script).parent)
            runpy.run_path(script, run_name="__main__")


def _set_up_interpreter(program, arguments, first_path):
    sys.argv = [program, *arguments]
    sys.path.insert(0, str(first_path))
