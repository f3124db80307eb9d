"""Copies a worker's log into the report, with secrets masked.

The worker writes to a private file, and the controller copies that without the secrets. So the
report holds none at any moment, also if the run is killed.
"""

from pathlib import Path

from testrunner.support.secrets import Secrets

_BLOCK = 4 * 2**20


class PublicLog:
    def __init__(self, private: str | Path, public: str | Path, secrets: Secrets) -> None:
        self._private = Path(private)
        self._public = Path(public)
        self._secrets = secrets
        self.start_again()

    def start_again(self) -> None:
        self._public.write_bytes(b"")
        self._copied = 0
        self._secrets_known = len(self._secrets)

    def update(self) -> None:
        """Copy one block at most, so that a flood of output holds up no other worker."""
        self._copy_block(is_growing=True)

    def finish(self) -> None:
        end = self._private.stat().st_size  # A process that the worker has left may print on.
        while self._copy_block(is_growing=False) and self._copied < end:
            pass

    def _copy_block(self, is_growing: bool) -> bool:
        if len(self._secrets) != self._secrets_known:
            self.start_again()
        with open(self._private, "rb") as private:
            private.seek(self._copied)
            block = private.read(_BLOCK)
        if self._secrets:
            if is_growing or len(block) == _BLOCK:
                block = _in_whole_lines(block)
            text = self._secrets.mask(block.decode(errors="surrogateescape"))
            masked = text.encode(errors="surrogateescape")
        else:
            masked = block
        if block:
            with open(self._public, "ab") as public:
                public.write(masked)
        self._copied += len(block)
        return bool(block)


def _in_whole_lines(block: bytes) -> bytes:
    """Cut off the block's unfinished line, which may end with the beginning of a secret."""
    end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
    if not end and len(block) == _BLOCK:
        # A line that fills a block cannot be held back, so it is cut between words if possible.
        end = block.rfind(b" ") + 1 or _BLOCK
    return block[:end]
