import os

# As conftest.py does, for what runs without pytest, such as `python -m tests.random_graphs`.
os.environ.setdefault("GORG_VERIFY_IR", "1")
