"""In place of ZeroGPU's package: calls run in a fork, which is used again, and all that goes in or out is pickled."""

import multiprocessing
import os
from contextlib import suppress

import gradio as gr

requested = []  # the seconds that each call asked for
idle = []  # workers, each with its connection


def GPU(duration):
    def decorate(task):
        def work(connection, other_end):
            other_end.close()
            with suppress(EOFError):
                while True:
                    for result in task(*connection.recv()):
                        connection.send((result,))
                    connection.send(())

        def fork():
            ours, theirs = multiprocessing.Pipe()
            worker = multiprocessing.get_context("fork").Process(target=work, args=[theirs, ours], daemon=True)
            worker.start()
            theirs.close()
            return worker, ours

        def call(*arguments):
            if sum(requested) + duration(*arguments) > float(os.environ.get("GPU_QUOTA", "inf")):
                raise gr.Error("You have <b>exceeded</b> your quota.", title="ZeroGPU quota exceeded")
            requested.append(duration(*arguments))
            worker, connection = idle.pop() if idle else fork()
            connection.send(arguments)
            try:
                while message := connection.recv():
                    yield message[0]
            except GeneratorExit:
                worker.kill()
                raise
            idle.append((worker, connection))

        return call

    return decorate
