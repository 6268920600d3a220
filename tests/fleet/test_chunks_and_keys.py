import hashlib
import random
import stat

import msgspec
import pytest

from edgeda.runtime.remote import chunks, protocol
from edgeda.runtime.remote.chunks import (
    SMALLEST_CHUNK,
    Assembly,
    ChunkedFiles,
    ChunkError,
    ChunkIndex,
)
from edgeda.runtime.remote.keys import Identity, Trusted, UntrustedError


@pytest.mark.parametrize("seed", range(10))
def test_files_arrive_whole_in_any_order_among_damaged_chunks(seed):
    rng = random.Random(seed)
    sizes = [0, 1, SMALLEST_CHUNK, SMALLEST_CHUNK + 1, rng.randrange(100_000)]
    files = {f"run/f{number}": rng.randbytes(size) for number, size in enumerate(sizes)}
    files["zeros"] = bytes(10 * SMALLEST_CHUNK)
    sent = ChunkedFiles(files, SMALLEST_CHUNK)
    known = ChunkedFiles({"old": files["run/f4"][: rng.randrange(50_000)]}, SMALLEST_CHUNK).chunks
    assembly = Assembly(sent.label, known)
    while wanted := assembly.missing(5):
        assert not set(wanted) & set(known)
        chunk = bytes(sent.chunks[rng.choice(wanted)])
        for each in rng.choices([chunk, chunk[:-1], chunk + b"!"], k=3):
            assembly.add(each)
    assert assembly.files() == files


def receive_index(index, chunk=chunks.LARGEST_CHUNK):
    content = index if isinstance(index, bytes) else msgspec.msgpack.encode(index)
    Assembly(ChunkIndex(chunk, (hashlib.sha256(content).digest(),)), {}).add(content)


@pytest.mark.parametrize(
    "name", ["../a", "/a", "a/../../b", "a\\b", "", "a/", ".a", "a\n", "a" * 99]
)
def test_a_name_cannot_leave_the_folder(name):
    with pytest.raises(ChunkError, match="no file named"):
        receive_index({name: []})


def test_too_much_is_refused_before_it_travels(monkeypatch):
    with pytest.raises(ChunkError, match="too much"):
        receive_index({"one-chunk-repeated": [bytes(32)] * 3000})
    with pytest.raises(ChunkError, match="too much"):
        receive_index({f"f{number}": [] for number in range(65)})
    with pytest.raises(ChunkError, match="cannot be read"):
        receive_index(b"\x91" * 50_000)
    with pytest.raises(ChunkError, match="too long"):
        Assembly(ChunkIndex(SMALLEST_CHUNK, (bytes(32),) * 1000), {})
    monkeypatch.setattr(chunks, "MOST_BYTES", 100)
    with pytest.raises(ChunkError, match="too much"):
        ChunkedFiles({"a": bytes(101)})


def test_every_byte_of_a_signed_message_counts_and_so_does_its_kind():
    identity = Identity()
    trusted, offer = Trusted([("", identity.public)]), protocol.Offer(bytes(32))
    signed = protocol.sign(identity, offer)
    assert protocol.verified(trusted, signed, protocol.Offer) == (identity.id, offer)
    for at in range(len(signed)):
        for changed in (signed[:at], signed[:at] + bytes([signed[at] ^ 1]) + signed[at + 1 :]):
            with pytest.raises(UntrustedError):
                protocol.verified(trusted, changed, protocol.Offer)
    with pytest.raises(UntrustedError, match="signature"):
        protocol.verified(trusted, signed, protocol.Welcome)


def test_keys_are_private_and_never_overwritten(cli, tmp_path):
    made = cli("keys", "new", "keys/hall.a").out
    private = tmp_path / "keys" / "hall.a.key"
    content, key = private.read_bytes(), Identity.load(private).id
    assert key in made
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    assert cli("keys", "show", "keys", private).out == f"{key} hall.a\n" * 2
    assert "already exists" in cli("keys", "new", "keys/hall.a", status=2).err
    assert private.read_bytes() == content


def test_public_keys_may_be_pasted_together_in_an_editor(tmp_path):
    identities = [Identity(), Identity()]
    texts = [it.save(tmp_path / it.id)[1].read_text() for it in identities]
    (tmp_path / "all.txt").write_text("# hall\n".join(["", *texts]), "utf-8-sig", newline="\r\n")
    assert set(Trusted.load([tmp_path / "all.txt"]).names) == {it.id for it in identities}


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("serve --mqtt --worker w.pub", "both --identity and --worker"),
        ("serve --mqtt --identity w.key", "both --identity and --worker"),
        ("serve --mqtt --identity w.pub --worker w.pub", "not an Ed25519 private key"),
        ("serve --mqtt --identity w.key --worker w.key", "not an Ed25519 public key"),
        ("serve --mqtt --identity w.key --worker w.pub --worker-timeout 0s", "2s or more"),
        ("worker --identity none.key --gateway w.pub", "Cannot read the key"),
        ("worker --identity w.key --gateway empty", "holds no .pub file"),
        ("worker --identity w.key --gateway w.pub --device gpu", "no device 'gpu'"),
        ("worker --identity w.key --gateway w.pub --device cuda:99", "no device 'cuda:99'"),
        ("worker --identity w.key --gateway w.pub --scheduler ftp://127.0.0.1", "Dask scheduler"),
    ],
)
def test_mistakes_name_their_cause(cli, tmp_path, broker, command, complaint):
    Identity().save(tmp_path / "w")
    (tmp_path / "empty").mkdir()
    assert complaint in cli(*command.split(), "--broker", broker.url, status=2).err
