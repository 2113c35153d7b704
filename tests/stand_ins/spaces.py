"""In place of ZeroGPU's package: each call runs in a fork of its own, and all that goes in or out is pickled."""

import multiprocessing
import os

import gradio as gr

requested = []  # the seconds that each call asked for


def GPU(duration):
    def decorate(task):
        def work(connection):
            for result in task(*connection.recv()):
                connection.send((result,))
            connection.send(())

        def call(*arguments):
            if sum(requested) + duration(*arguments) > float(os.environ.get("GPU_QUOTA", "inf")):
                raise gr.Error("You have <b>exceeded</b> your quota.", title="ZeroGPU quota exceeded")
            requested.append(duration(*arguments))
            ours, theirs = multiprocessing.Pipe()
            worker = multiprocessing.get_context("fork").Process(target=work, args=[theirs], daemon=True)
            worker.start()
            theirs.close()
            try:
                ours.send(arguments)
                while message := ours.recv():
                    yield message[0]
            finally:
                worker.kill()
                worker.join()

        return call

    return decorate
