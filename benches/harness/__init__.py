"""The parts of run.py. Nothing here imports torch: each contender runs in a process of its own."""
