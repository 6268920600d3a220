"""What a gateway and a worker say to each other. docs/fleet.md describes it.

Each signs a fresh X25519 key, and all that follows is encrypted with their shared secret. The
gateway asks and the worker answers; any message may be lost or repeated.
"""

import os
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from edgeda.runtime.gateway.store.model_files import model_files
from edgeda.runtime.remote.chunks import LARGEST_CHUNK, ChunkIndex, Digest, Files
from edgeda.runtime.remote.keys import Identity, Trusted, UntrustedError

FORMAT = 1
# Not under edgeda/, where dashboards subscribe to everything and devices may write.
ROOT = "edgeda-remote"
ANY_WORKER, WELCOME = "any", "welcome"
# A job's files. Without METHOD_FILE, its method is `auto`.
MODEL_FOLDER, DATA_FOLDER, METHOD_FILE = "model/", "data/", "method"
LARGEST_MESSAGE = LARGEST_CHUNK + 1000
LONGEST_BURST = 16
LONGEST_REASON = 1000
KEY_BYTES, _NONCE_BYTES = 32, 12

Key = Annotated[bytes, msgspec.Meta(min_length=KEY_BYTES, max_length=KEY_BYTES)]
Name = Annotated[str, msgspec.Meta(max_length=1000)]
Burst = Annotated[list[Digest], msgspec.Meta(max_length=LONGEST_BURST)]


class Offer(msgspec.Struct):
    """Signed by a gateway. `ticket` is its fresh key, and names the exchange."""

    ticket: Key


class Welcome(msgspec.Struct):
    """Signed by a worker. `address` tells apart the workers that share a key."""

    ticket: Key
    gateway: str
    address: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    key: Key


class Request(msgspec.Struct, frozen=True):
    """Adapt `parent`, the model version that serves `domain`. Equal requests are one job."""

    domain: Name
    parent: Name
    upload: ChunkIndex = msgspec.field(name="parcel")


class Result(msgspec.Struct):
    """Signed by a worker, for one request of one exchange. `model` is None after a refusal."""

    ticket: Key
    gateway: str
    request: Request
    reason: str
    model: ChunkIndex | None


class Chunk(msgspec.Struct, tag=True):
    content: bytes


class Ask(msgspec.Struct, tag=True):
    """How is `request` doing? `want` are chunks of its result. A repeat keeps its `number`."""

    number: int
    request: Request
    want: Burst = []


class Bye(msgspec.Struct, tag=True):
    """The worker may forget the job."""


class Answer(msgspec.Struct, tag=True):
    """`need` comes with `receiving`, the signed `result` with `done`, and `error` with `failed`."""

    number: int
    state: Literal["queued", "receiving", "working", "done", "failed"]
    need: Burst = []
    result: bytes = b""
    error: Name = ""


Sealed = Chunk | Ask | Bye | Answer
Signed = TypeVar("Signed", Offer, Welcome, Result)
_decoder: msgspec.msgpack.Decoder[Sealed] = msgspec.msgpack.Decoder(Sealed)


def up_topic(gateway: str, worker: str) -> str:
    return f"{ROOT}/{gateway}/up/{worker}"


def down_topic(gateway: str, ticket: bytes, worker: str) -> str:
    return f"{ROOT}/{gateway}/down/{ticket[:8].hex()}/{worker}"


def sign(identity: Identity, message: Offer | Welcome | Result) -> bytes:
    body = bytes([FORMAT]) + msgspec.msgpack.encode(message)
    return identity.sign(_purpose(type(message)), body)


def verified(trusted: Trusted, signed: bytes, kind: type[Signed]) -> tuple[str, Signed]:
    """The signer's id and the message, which is parsed only once its signature holds."""
    signer, body = trusted.verify(_purpose(kind), signed)
    if body[:1] != bytes([FORMAT]):
        raise UntrustedError("It is of another format.", "Install the same edgeda on both sides.")
    try:
        return signer, msgspec.msgpack.decode(body[1:], type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UntrustedError(f"It cannot be read: {error}.") from error


def _purpose(kind: type) -> bytes:
    return f"{ROOT} {kind.__name__}".encode()


class Cipher:
    """One exchange's encryption, with a key for each direction."""

    def __init__(self, ours: X25519PrivateKey, theirs: bytes) -> None:
        public = ours.public_key().public_bytes_raw()
        try:
            secret = ours.exchange(X25519PublicKey.from_public_bytes(theirs))
        except ValueError:
            raise UntrustedError("Its key is unusable.") from None
        self._sending, self._receiving = (
            ChaCha20Poly1305(HKDF(SHA256(), KEY_BYTES, None, ROOT.encode() + route).derive(secret))
            for route in (public + theirs, theirs + public)
        )

    def seal(self, message: Sealed) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._sending.encrypt(nonce, msgspec.msgpack.encode(message), None)

    def open(self, sealed: bytes) -> Sealed | None:
        """None unless the other side sealed it, for this exchange, exactly so."""
        try:
            nonce, rest = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
            return _decoder.decode(self._receiving.decrypt(nonce, rest, None))
        except (InvalidTag, ValueError, msgspec.DecodeError):
            return None


def read_model(folder: Path) -> Files:
    """What serving and the next round need of a model folder."""
    return {name: (folder / name).read_bytes() for name in model_files(folder)}
