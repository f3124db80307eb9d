"""Calls a checkout's uploader as `run_test.py` does, once for each line that it is sent.

It stays for the whole run, since the uploader remembers when it last uploaded.
"""

import sys
from importlib import import_module


def main() -> None:
    sys.path.insert(0, sys.argv[1])
    uploader = import_module("tools.testing.upload_artifacts")
    for line in sys.stdin:
        if hasattr(uploader, "parse_xml_and_upload_json"):
            uploader.parse_xml_and_upload_json()
        uploader.zip_and_upload_artifacts(line.strip() == "failed")
        sys.stdout.flush()
