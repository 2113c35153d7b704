"""What the process in forking.py imports before it forks."""

import gc
import importlib

LIBRARIES = [
    "torch",
    "transformers.models.gemma3.modeling_gemma3",
    "transformers.models.auto.tokenization_auto",
    "accelerate",
    "gradio",
    "pandas",
    "plotly.graph_objects",
    "scipy.stats",
    "typer",
]

gc.disable()
for library in LIBRARIES:
    importlib.import_module(library)
# A collection in a child would otherwise copy every page that holds an object.
gc.freeze()
gc.enable()
