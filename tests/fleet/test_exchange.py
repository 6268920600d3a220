"""A real runner, broker and worker. In place of adaptation, the test hands over each result."""

import logging
import os
import shutil
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from queue import Queue
from threading import Event, Thread

import msgspec
import pytest
from msgspec.structs import replace

from edgeda.firmware_bridge.transports.broker import Broker
from edgeda.runtime.gateway.rounds.child import Decision, RoundError
from edgeda.runtime.gateway.rounds.runner import RoundJob
from edgeda.runtime.model_folder.manifest import MANIFEST, read_manifest
from edgeda.runtime.remote import exchange, protocol
from edgeda.runtime.remote.keys import Identity, Trusted
from edgeda.runtime.remote.protocol import Answer, Chunk, Result, read_model
from edgeda.runtime.remote.runner import Link, RemoteRunner
from edgeda.toolkit.worker.pools import Pool
from edgeda.toolkit.worker.server import Worker
from support.broker import DEADLINE, LocalBroker, needs_mosquitto, until

SECRET = b"a field recording " * 20


class Rig(ExitStack):
    """`started` gets (files, future) for each job that a worker starts."""

    def __init__(self, broker, model, folder):
        super().__init__()
        self.password = None
        self.broker, self.folder = broker, folder
        self.gateway, self.worker = Identity(), Identity()
        self.started, self.cancelled = Queue(), Event()
        self.model = shutil.copytree(model, folder / "parent")
        (self.model / "run").mkdir()
        (self.model / "run" / "windows.npz").write_bytes(os.urandom(600_000))
        manifest = read_manifest(self.model)
        child = replace(manifest, version="child", lineage=manifest.child())
        self.child = read_model(self.model) | {
            MANIFEST: msgspec.json.encode(child),
            "run/weights.safetensors": os.urandom(200_000),
        }
        self._threads = self.enter_context(ThreadPoolExecutor(8))
        self.callback(self.cancelled.set)

    def start_worker(self, kind=Worker, identity=None, trusts=None, capacity=1):
        def start(files, _parent):
            self.started.put((files, future := Future()))
            return future

        gateways = Trusted([("hall", (trusts or self.gateway).public)])
        address = self._address("worker")
        worker = kind(address, identity or self.worker, gateways, Pool(start, lambda: capacity))
        thread = Thread(target=worker.run)
        thread.start()
        self.callback(thread.join)
        self.callback(worker.stop)
        return worker

    def _address(self, user):
        return Broker(
            port=self.broker.port, username=self.password and user, password=self.password
        )

    def runner(self, patience=DEADLINE):
        workers = Trusted([("worker", self.worker.public)])
        link = Link(self._address("gateway"), self.gateway, workers, patience)
        return self.enter_context(RemoteRunner(link))

    def ask(self, runner, domain="pump", timeout=DEADLINE):
        folder = self.folder / os.urandom(4).hex()
        folder.mkdir()
        (folder / "target.npz").write_bytes(SECRET * 1000)
        job = RoundJob(
            domain, self.model, folder, {"target": folder / "target.npz"}, timeout, 10**9
        )
        return job, self._threads.submit(runner.run, job, self.cancelled)

    def next_job(self):
        return self.started.get(timeout=DEADLINE)[1]

    def promote(self):
        self.next_job().set_result(("Better.", self.child))

    def assert_promoted(self, job, verdict):
        assert verdict.result() == Decision(True, "Better.")
        assert read_model(job.out) == self.child


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(exchange, "REPEAT_SECONDS", 0.2)
    # A command that ran in this process may have given edgeda a log of its own.
    monkeypatch.setattr(logging.getLogger("edgeda"), "propagate", True)


@pytest.fixture
def rig(broker, model_folder, tmp_path):
    with Rig(broker, model_folder, tmp_path) as rig:
        yield rig


def sent(listener, direction):
    return sum(map(len, listener.payloads(f"{protocol.ROOT}/+/{direction}/#")))


def test_a_bystander_reads_nothing_and_known_chunks_do_not_travel(rig):
    listener = rig.broker.listen("#")
    rig.start_worker()
    runner = rig.runner()
    job, verdict = rig.ask(runner, domain="pump-seven")
    files, future = rig.started.get(timeout=DEADLINE)
    assert files["data/target.npz"] == SECRET * 1000
    assert files["model/run/windows.npz"] == rig.child["run/windows.npz"]
    future.set_result(("Better.", rig.child))
    rig.assert_promoted(job, verdict)
    until(lambda: sent(listener, "down") > 200_000)
    first = sent(listener, "up")
    assert first > 600_000 > sent(listener, "down")

    _, verdict = rig.ask(runner, domain="fan")
    rig.next_job().set_result(("No better.", None))
    assert verdict.result() == Decision(False, "No better.")
    assert sent(listener, "up") - first < 600_000
    for message in list(listener.messages):
        assert not message.retain
        assert len(message.payload) + len(message.topic) < 128_000
        for plain in (b"field recording", b"pump-seven", b"Better", b"checksums"):
            assert plain not in message.payload + message.topic.encode()


@pytest.mark.parametrize("stranger", ["identity", "trusts"])
def test_no_data_leaves_unless_each_side_trusts_the_other(rig, stranger, caplog):
    listener = rig.broker.listen("#")
    rig.start_worker(**{stranger: Identity()})
    _, verdict = rig.ask(rig.runner())
    until(lambda: caplog.text.count("not signed by a trusted key") > 3)
    rig.cancelled.set()
    with pytest.raises(RoundError, match="cancelled"):
        verdict.result()
    assert max(map(len, listener.payloads())) < 300
    assert rig.started.empty()


def resigned(**changes):
    return lambda rig, result, _: protocol.sign(rig.worker, replace(result, **changes))


def for_request(**changes):
    def forge(rig, result, _):
        return protocol.sign(
            rig.worker, replace(result, request=replace(result.request, **changes))
        )

    return forge


FORGERIES = {
    "unsigned": (lambda _, result, __: msgspec.msgpack.encode(result), "not signed by a trusted"),
    "empty": (lambda *_: b"", "not signed by a trusted"),
    "stranger": (lambda _, result, __: protocol.sign(Identity(), result), "not signed by a"),
    "changed": (lambda _, __, signed: signed.replace(b"Better", b"Bitter"), "does not match"),
    "other device": (for_request(domain="fan"), "another device"),
    "other parent": (for_request(parent="0123456789ab"), "parent version"),
    "other gateway": (resigned(gateway=Identity().id), "another device"),
}


def altering(rig, alter):
    class Altering(Worker):
        def _send(self, visit, message):
            if isinstance(message, Answer) and message.result:
                trusted = Trusted([("", rig.worker.public)])
                _, result = protocol.verified(trusted, message.result, Result)
                message = replace(message, result=alter(rig, result, message.result))
            super()._send(visit, message)

    return Altering


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_result_is_refused_before_any_of_its_model_is_fetched(rig, forgery):
    alter, complaint = FORGERIES[forgery]
    rig.start_worker(altering(rig, alter))
    job, verdict = rig.ask(rig.runner())
    rig.promote()
    with pytest.raises(RoundError, match=complaint):
        verdict.result()
    assert not job.out.exists()


def test_a_result_from_an_earlier_equal_round_is_refused(rig):
    seen = []
    rig.start_worker(altering(rig, lambda _, __, signed: seen.append(signed) or seen[0]))
    runner = rig.runner()
    first = rig.ask(runner)
    rig.promote()
    rig.assert_promoted(*first)
    job, verdict = rig.ask(runner)
    rig.promote()
    with pytest.raises(RoundError, match="replay"):
        verdict.result()
    assert not job.out.exists()


def test_a_signed_model_of_another_parent_is_refused(rig):
    rig.start_worker()
    _, verdict = rig.ask(rig.runner())
    rig.next_job().set_result(("Better.", read_model(rig.model)))
    with pytest.raises(RoundError, match="not adapted from the one that serves"):
        verdict.result()


def test_lost_repeated_and_damaged_messages_change_nothing(rig):
    class Unreliable(Worker):
        count = 0

        def _receive(self, topic, payload):
            self.count += 1
            if self.count % 7 == 0:
                return
            for junk in (payload[:-1], payload[:40], payload[:-1] + bytes([payload[-1] ^ 1])):
                super()._receive(topic, junk)
            for _ in range(2):
                super()._receive(topic, payload)

        def _send(self, visit, message):
            self.count += 1
            if isinstance(message, Chunk):
                super()._send(visit, Chunk(b"!" + message.content[1:]))
            for _ in range(2 if self.count % 5 else 0):
                super()._send(visit, message)

    rig.start_worker(Unreliable)
    job, verdict = rig.ask(rig.runner())

    def ended():
        if not rig.started.empty():
            rig.promote()
        return verdict.done()

    until(ended)
    rig.assert_promoted(job, verdict)


def test_a_replayed_exchange_starts_no_job(rig):
    listener = rig.broker.listen(f"{protocol.ROOT}/+/up/#")
    rig.start_worker()
    runner = rig.runner()
    first = rig.ask(runner)
    rig.promote()
    rig.assert_promoted(*first)
    for message in list(listener.messages):
        listener.publish(message.topic, message.payload)
    second = rig.ask(runner, domain="fan")
    rig.promote()
    rig.assert_promoted(*second)
    assert rig.started.empty()


def test_after_an_outage_the_same_job_is_taken_up_and_runs_once(rig, caplog):
    rig.start_worker()
    job, verdict = rig.ask(rig.runner(patience=2))
    future = rig.next_job()
    rig.broker.stop()
    until(lambda: "Offering the round again" in caplog.text)
    future.set_result(("Better.", rig.child))
    rig.broker.start()
    rig.assert_promoted(job, verdict)
    assert rig.started.empty()


def test_a_late_result_of_a_worker_that_was_given_up_is_ignored(rig):
    awake = Event()

    class Drowsy(Worker):
        def _receive(self, topic, payload):
            if awake.is_set():
                super()._receive(topic, payload)

    awake.set()
    rig.start_worker(Drowsy)
    job, verdict = rig.ask(rig.runner(patience=2))
    late = rig.next_job()
    awake.clear()
    rig.start_worker()
    timely = rig.next_job()
    listener = rig.broker.listen(f"{protocol.ROOT}/+/down/#")
    late.set_result(("Late.", rig.child))
    until(lambda: len({message.topic for message in list(listener.messages)}) > 1)
    timely.set_result(("Better.", rig.child))
    rig.assert_promoted(job, verdict)


def test_a_full_worker_queues_and_a_new_one_takes_the_rest(rig):
    rig.start_worker()
    runner = rig.runner()
    asked = [rig.ask(runner, domain=f"pump{number}") for number in range(4)]
    running = [rig.next_job(), rig.next_job()]
    rig.start_worker()
    for future in (*running, rig.next_job(), rig.next_job()):
        future.set_result(("Better.", rig.child))
    for each in asked:
        rig.assert_promoted(*each)
    assert rig.started.empty()


def test_time_in_a_queue_does_not_count_against_a_round(rig):
    rig.start_worker()
    runner = rig.runner()
    for name in ("first", "second"):
        rig.ask(runner, name)
    running = [rig.next_job(), rig.next_job()]
    queued = rig.ask(runner, timeout=5)
    assert not wait([queued[1]], timeout=6).done
    running[0].set_result(("No better.", None))
    rig.promote()
    rig.assert_promoted(*queued)


def test_a_failure_reaches_the_gateway_and_the_worker_goes_on(rig):
    rig.start_worker()
    runner = rig.runner()
    _, verdict = rig.ask(runner)
    rig.next_job().set_exception(MemoryError("x" * 10**6))
    with pytest.raises(RoundError, match="On the worker: MemoryError"):
        verdict.result()
    again = rig.ask(runner)
    rig.promote()
    rig.assert_promoted(*again)


def test_a_round_that_ends_on_the_gateway_is_dropped_by_the_worker(rig):
    rig.start_worker()
    _, verdict = rig.ask(rig.runner())
    future = rig.next_job()
    rig.cancelled.set()
    with pytest.raises(RoundError, match="cancelled"):
        verdict.result()
    until(future.cancelled)


def test_rounds_wait_while_no_worker_answers(rig):
    runner = rig.runner(patience=0.5)
    assert rig.gateway.id in until(runner.unavailable)
    with pytest.raises(RoundError, match=r"--round-timeout.*no worker answers"):
        rig.ask(runner, timeout=0.3)[1].result()
    rig.start_worker()
    until(lambda: runner.unavailable() is None)


@needs_mosquitto
@pytest.mark.parametrize("limit", ["message_size_limit 8000", "max_packet_size 64000"])
def test_chunks_shrink_to_the_limit_of_the_broker(model_folder, tmp_path, limit):
    with (
        LocalBroker(tmp_path, ("allow_anonymous true", limit)) as broker,
        Rig(broker, model_folder, tmp_path) as rig,
    ):
        rig.start_worker()
        asked = rig.ask(rig.runner())
        rig.promote()
        rig.assert_promoted(*asked)


@needs_mosquitto
def test_the_example_acl_lets_a_round_through(model_folder, tmp_path):
    (passwords := tmp_path / "passwords").touch(0o600)
    for user in ("gateway", "worker"):
        subprocess.run(["mosquitto_passwd", "-b", passwords, user, "secret"], check=True)
    acl = shutil.copy(Path(__file__).parents[2] / "examples" / "mosquitto" / "acl", tmp_path)
    with (
        LocalBroker(tmp_path, (f"password_file {passwords}", f"acl_file {acl}")) as broker,
        Rig(broker, model_folder, tmp_path) as rig,
    ):
        rig.password = "secret"
        rig.start_worker()
        asked = rig.ask(rig.runner())
        rig.promote()
        rig.assert_promoted(*asked)
