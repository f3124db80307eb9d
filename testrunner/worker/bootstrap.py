"""The script that every process of a run starts from: `bootstrap.py MODULE ARGUMENT...`.

A file rather than `python -c`, whose frame has no source: tests that compare stack traces see it.
"""

import os
import sys

if __name__ == "__main__":
    # Python put this directory first, where its modules would shadow the user's.
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    # The runner's hash seed is for this process alone: a test may compare two of its children.
    if users_hash_seed := os.environ.pop("TESTRUNNER_USERS_HASH_SEED", ""):
        os.environ["PYTHONHASHSEED"] = users_hash_seed
    else:
        del os.environ["PYTHONHASHSEED"]
    __import__(f"testrunner.worker.{sys.argv.pop(1)}", fromlist=["main"]).main()
