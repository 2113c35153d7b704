"""What loops do to the answer to one prompt. results/answer_maps.py explains the terms."""
