"""The benchmark. It imports only torch, transformers, accelerate and typer, so that it runs on a bare GPU machine."""
