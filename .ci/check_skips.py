"""Fails if a test in the output of `go test -json` was skipped for a reason other than those in ALLOWED_REASONS."""

import json
import re
import sys
from collections import defaultdict

# Opt-in tests (such as "needs -full"), and privileges or kernel features that no package can install.
ALLOWED_REASONS = re.compile(
    r"needs -\w+|testdata/README\.md|\broot\b|cgroup|ulimit|\bmount|namespace|CAP_[A-Z]+|\bLinux\b"
)


def find_unexpected_skips(events_path: str) -> list[str]:
    output_by_test: dict[str, list[str]] = defaultdict(list)
    unexpected_skips = []
    with open(events_path) as events:
        for event in map(json.loads, events):
            # A fuzz target skips the inputs that do not apply to it.
            if not event.get("Test", "").startswith("Test"):
                continue
            name = f"{event['Package']} {event['Test']}"
            if event["Action"] == "output" and not event["Output"].lstrip().startswith(("===", "---")):
                output_by_test[name].append(event["Output"].strip())
            elif event["Action"] == "skip" and not ALLOWED_REASONS.search(reason := " ".join(output_by_test[name])):
                unexpected_skips.append(f"{name}: {reason}")
    return unexpected_skips


if __name__ == "__main__":
    if skips := find_unexpected_skips(sys.argv[1]):
        sys.exit("\n".join(["these tests were skipped; install their tools in .ci/run:", *skips]))
