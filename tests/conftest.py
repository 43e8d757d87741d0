import os
from collections import Counter

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


def pytest_collection_modifyitems(items):
    """Start with the modules that have most slow tests, so that no core idles at the end."""
    slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    # These have few tests, each of many trainings.
    slow.update({path: 100 for path in slow if path.parent.name in ("fit", "scripts")})
    items.sort(key=lambda item: (-slow[item.path], item.path))
