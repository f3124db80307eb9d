"""Finds the values that must not be published, and masks them in text."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from functools import cache
from urllib.parse import quote, quote_plus, unquote

_SECRET_NAME = re.compile(
    r"token(?!iz)|secret|passw|passphrase|credential|cookie|webhook|auth(?!or(?!iz))"
    r"|(?:keys?|pass)(?![a-z])|(?<![a-z])(?:pat|pw|pwd|pin|dsn|creds|jwt|bearer|salt)(?![a-z])"
)
_SWITCHES = frozenset(("", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"))
_LOGIN = re.compile(r"[^/:\s]*:(\S+)@")  # A user and a password, after a URL's `://`.
_SHORTEST = 4  # Masking a shorter value everywhere would leave nothing to read.
_LONG = 16  # A value this long may be printed only in part, as pytest shortens it.
_FRAGMENT = re.compile(r"[\w+-]{8,}")


@cache
def is_secret_name(name: str) -> bool:
    """Whether the name of a variable or an option suggests a secret."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(_SECRET_NAME.search(words))


def is_a_switch(value: str) -> bool:
    return value.lower() in _SWITCHES


def secrets_in(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that are named like a secret, or hold a URL with a password."""
    found = {}
    for name, value in variables.items():
        if is_secret_name(name) and os.path.isabs(value) and os.path.exists(value):
            continue  # A path is no secret, as in `PWD` and `SSH_AUTH_SOCK`.
        if is_secret_name(name) or any(_passwords_in(value)):
            found[name] = value
    return found


class Secrets:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._names: dict[str, str] = {}  # Maps each printed form of a value to its variable.
        self._longest_first: list[str] = []
        self.learn(variables)

    def __len__(self) -> int:
        return len(self._names)

    def learn(self, variables: Mapping[str, str]) -> None:
        for name, value in sorted(secrets_in(variables).items()):
            for form in _forms(name, value.strip()):
                if len(form) >= _SHORTEST and not is_a_switch(form):
                    self._names.setdefault(form, name)
        self._longest_first = sorted(self._names, key=len, reverse=True)

    def mask(self, text: str) -> str:
        """Mask a message or a log. A value that could be a word is masked only as a whole word."""
        text = self.mask_in_name(text)
        for form in self._longest_first:
            if not _is_distinctive(form) and form in text:
                word = rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
                text = self._placeholder(form).join(re.split(word, text))
        return self._mask_fragments(text)

    def mask_in_name(self, text: str) -> str:
        """Mask an id or a command, which has to keep working where the password is `postgres`."""
        for form in self._longest_first:
            if form in text and _is_distinctive(form):
                text = text.replace(form, self._placeholder(form))
        return text

    def _mask_fragments(self, text: str) -> str:
        long = [form for form in self._longest_first if len(form) >= _LONG]
        if not long:
            return text
        joined = "\0".join(long)
        found = {part for part in set(_FRAGMENT.findall(text)) if part in joined}
        for part in sorted(found, key=len, reverse=True):
            if not part.isalpha() or len(part) > 10:
                whole = next(form for form in long if part in form)
                text = text.replace(part, self._placeholder(whole))
        return text

    def _placeholder(self, form: str) -> str:
        return f"(hidden {self._names[form]})"


def _passwords_in(value: str) -> Iterator[str]:
    """Yield what may be a URL's password. One can hold a raw `/` or `@`, so any `@` may end it."""
    for after_scheme in value.split("://")[1:]:
        login = _LOGIN.match(after_scheme)
        password = login[1] if login else ""
        while password:
            yield password
            password = password.rpartition("@")[0]


def _forms(name: str, value: str) -> Iterator[str]:
    passwords = list(_passwords_in(value))
    values = [*passwords, *map(unquote, passwords)]
    if is_secret_name(name):
        # Logs are masked line by line, so each line counts by itself.
        values += [value, *(line.strip() for line in value.splitlines())]
        # So does a long word, such as what follows `Bearer`.
        values += [word for word in value.split() if len(word) >= _LONG]
    for each in values:
        if len(each) < _SHORTEST or is_a_switch(each):
            continue
        raw = os.fsencode(each)
        yield from (each, repr(each)[1:-1], repr(raw)[2:-1], json.dumps(each)[1:-1])
        yield from (quote(raw, safe=""), quote_plus(raw))
        if _is_distinctive(each):
            yield b64encode(raw).decode().rstrip("=")


def _is_distinctive(value: str) -> bool:
    """Whether it is unlikely to stand in a text by chance."""
    return len(value) >= _LONG or (len(value) >= 8 and not value.isalpha())
