"""Running experiments for many visitors on one machine. Nothing here knows about Gradio."""
