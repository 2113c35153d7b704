"""Run pickled jobs on a model that `spaces` pretends is on a GPU, and print their results.

The arguments are the model's folder and the file of jobs.
"""

import json
import os
import pickle
import sys
from pathlib import Path


def main(model_folder, jobs_file):
    import torch

    # `spaces` replaces these two, and a build for the CPU has neither.
    torch.version.cuda = torch.version.cuda or "13.0"
    vars(torch._C).setdefault("_cuda_init", None)
    from spaces.zero.torch import patching

    from recirc_core.experiments.context import Context
    from recirc_core.jobs import finish
    from recirc_core.models.loading import load
    from recirc_core.storage.cache import DiskCache

    jobs = pickle.loads(Path(jobs_file).read_bytes())
    os.environ["SPACES_ZERO_GPU"] = "true"
    patching.patch()
    context = Context(load(model_folder, "cuda", "float32"), DiskCache(None))
    results = [finish(job(context)) for job in jobs]
    print(json.dumps([result.model_dump(mode="json") for result in results]))


if __name__ == "__main__":
    main(*sys.argv[1:])
