"""The OpenAI protocol's models, completions and chat completions: see docs/elsewhere.md."""
