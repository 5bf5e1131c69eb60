"""Fetching one file over HTTP."""

import hashlib
import os

import requests
from requests.adapters import HTTPAdapter, Retry
from tqdm import tqdm

from hybrid._base.errors import printable
from hybrid._formats.files import atomic_write, identify

_SILENCE_SECONDS = 60
_BACKOFF_SECONDS = 0.25
_PASSING_FAILURES = (408, 429, *range(500, 600))


class _WrongChecksum(requests.RequestException):
    pass


def fetch(url: str, target: str, sha1_hash: str | None, retries: int, verify_ssl: bool) -> None:
    """Replace `target` with the whole file, or raise OSError."""
    retry = Retry(retries, backoff_factor=_BACKOFF_SECONDS, status_forcelist=_PASSING_FAILURES, raise_on_status=False)
    while True:
        with requests.Session() as session:
            for scheme in "http://", "https://":
                session.mount(scheme, HTTPAdapter(max_retries=retry))
            # Some servers label a .gz file as compressed for the transfer if they may, and it would arrive unpacked.
            session.headers["Accept-Encoding"] = "identity"
            with session.get(url, stream=True, timeout=_SILENCE_SECONDS, verify=verify_ssl) as response:
                if response.status_code != requests.codes.ok:
                    raise OSError(f"the server answered {response.status_code} {response.reason}")
                try:
                    return _save(response, target, sha1_hash)
                except requests.RequestException:
                    # The adapter's retries end with the headers. A bad body draws on those that it left.
                    retry = response.raw.retries or retry
                    if not retry.total:
                        raise
        retry = retry.increment()
        retry.sleep()


def _save(response: requests.Response, target: str, sha1_hash: str | None) -> None:
    digest, start = hashlib.sha1(), b""
    name, size = printable(os.path.basename(target)), response.raw.length_remaining
    with atomic_write(target) as file, tqdm(desc=name, total=size, unit="B", unit_scale=True) as bar:
        for chunk in response.iter_content(2**16):
            start = start or chunk
            digest.update(chunk)
            bar.update(file.write(chunk))
        if sha1_hash and digest.hexdigest() != sha1_hash.lower():
            kind = identify(start) or ""
            hint = f" (it is {kind})" if "download" in kind or "LFS" in kind else ""
            raise _WrongChecksum(f"its SHA-1 is {digest.hexdigest()}, not {sha1_hash}{hint}")
