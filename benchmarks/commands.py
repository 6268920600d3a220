"""Every command and its Python call, on a recording and on 100 times as much of it. Linux.

python benchmarks/commands.py RECORDING.csv [--size small|large] [--way command|call]
"""

import argparse
import importlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.broker import LocalBroker, until

COPIES, DEVICES = 100, 200
EDGEDA = [sys.executable, "-m", "edgeda.cli"]
STATE = Path("edgeda-state")
# Each command, with its call. `csv`, `label` and `url` are filled in.
ON_FILES = {
    "--help": "",
    "demo": "run_demo(Path('demo'))",
    "ports": "list_ports()",
    "keys new hall": "Identity().save(Path('hall'))",
    "inspect {csv}": "inspect_data(csv)",
    "init {csv} --out draft.toml": "draft_config(csv)",
    "train {csv} --out run": "train(load_labeled(csv)).save(Path('run'))",
    "export run --out model": "export_run(load_run(Path('run'))[0], 'model')",
    "predict model {csv} --json": "predict('model', csv).labels",
    "evaluate model {csv}": "evaluate('model', csv)",
    "backtest {csv} --healthy-until 20%": "backtest(csv, healthy_until='20%')",
    "export run --out again --c c": "",
    "adapt model --target {csv} --out new": "adapt('model', load_windows(csv), 'new')",
    "bench set --method auto --seeds 1": "run_trial(plan([Path('set')], ['auto'], 1)[0])",
    "replay {csv} --speed 0 --broker {url}": (
        "play_to_mqtt(Playback(read_stretches(csv), speed=0), Broker.from_url(url))"
    ),
}
ON_A_GATEWAY = {
    "status": "read_status(STATE)",
    "status --device one": "device_report(read_status(STATE), STATE, 'one', False)",
    "buffer export --device one --out b.npz": "export_buffer(STATE, 'one', Path('b.npz'))",
    "history export --out h.csv": "export_history(STATE, Path('h.csv'))",
    "history export --out h.parquet": "export_history(STATE, Path('h.parquet'))",
    "history summary": "summarise_history(STATE)",
    "alarms list": "Control(STATE).alarms()",
    "label {label} --device one --all": "Control(STATE).label('one', label)",
    "models list": "Control(STATE).list_versions()",
    "models install model --device one": "Control(STATE).install('model', 'one')",
    "models pin --device one": "Control(STATE).pin('one')",
    "models unpin --device one": "Control(STATE).unpin('one')",
    "models rollback --device one": "Control(STATE).rollback('one')",
    "device adapt one": "Control(STATE).adapt_now('one')",
    "device pause one": "Control(STATE).pause('one')",
    "device resume one": "Control(STATE).pause('one', False)",
    "device reset one": "Control(STATE).reset('one')",
    "device forget one": "Control(STATE).forget('one')",
}
MODULES = """
    firmware_bridge.transports.serial firmware_bridge.transports.mqtt runtime.remote.keys
    runtime.data runtime.data.summary runtime.prediction runtime.streaming.replay
    runtime.streaming.recorder runtime.gateway.store.summary toolkit.backtest.history
    runtime.gateway.server runtime.gateway.status
    runtime.gateway.store.buffer runtime.gateway.store.exports
    project toolkit.bench.trials toolkit.training toolkit.exporting
    toolkit.adaptation.models cli.device_text toolkit.demo.wearable
""".split()  # noqa: SIM905


def repeat_recording(path, out):
    """The first column must be a clock in seconds. It runs on through the copies."""
    header, *lines = path.read_text().splitlines()
    clock, rests = zip(*(line.split(",", 1) for line in lines), strict=True)
    step = (float(clock[-1]) - float(clock[0])) / (len(lines) - 1)
    with out.open("w") as file:
        print(header, file=file)
        file.writelines(
            f"{n * step:.4f},{rests[n % len(rests)]}\n" for n in range(COPIES * len(rests))
        )
    return out


def write_task(csv):
    """A benchmark set of one task. In another process: children inherit a parent's peak memory."""
    for name in ("a/train", "a/test", "b/train", "b/test"):
        Path("set", name).parent.mkdir(parents=True, exist_ok=True)
        Path("set", f"{name}.npz").symlink_to(Path("windows.npz").resolve())
    Path("set/tasks.json").write_text(json.dumps({"pairs": [["a", "b"]], "chains": []}))
    program = (
        "import sys, pathlib; from edgeda.runtime.data import load_labeled, save_windows\n"
        "data = load_labeled(sys.argv[1]); save_windows(pathlib.Path('windows.npz'), data)\n"
        "print(data.classes[0])"
    )
    return subprocess.check_output([sys.executable, "-c", program, csv], text=True).strip()


@contextmanager
def command(*arguments, row=None):
    """Run a command for the length of the block, and wait for its end. Prints `row`'s costs."""
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen([*EDGEDA, *arguments], stdout=subprocess.DEVNULL, stderr=log)
        process.said = lambda text: text.encode() in os.pread(log.fileno(), 10**4, 0)
        try:
            yield process
        except BaseException:
            process.kill()
            raise
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            sys.exit(os.pread(log.fileno(), 10**4, 0).decode())
    if row:
        wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
        print(f"| {row} | {wall:.2f} | {cpu:.2f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)


@contextmanager
def call(row):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    print(f"| {row} | {time.perf_counter() - wall:.3f} | {time.process_time() - cpu:.3f} | |")


def run(*arguments, row=None):
    with command(*arguments, row=row):
        pass


def measure(recording, large, as_call, url):
    csv = repeat_recording(recording, Path("large.csv")) if large else recording
    facts = {"csv": csv, "url": url, "label": write_task(csv)}
    names = {}
    for module in MODULES if as_call else ():
        names |= vars(importlib.import_module(f"edgeda.{module}"))

    def steps(table):
        for line, code in table.items():
            time.sleep(random.uniform(0.2, 0.4))  # Meet the gateway at rest, as a user would.
            if large and line in ("--help", "demo", "ports", "keys new hall"):
                continue
            if not as_call:
                run(*(word.format(**facts) for word in line.split()), row=line)
            elif code:
                with call(line):
                    exec(code, {**names, **facts, "STATE": STATE})

    def replay(data, *flags):
        return command("replay", data, "--speed=0", "--form=int16", f"--broker={url}", *flags)

    def feed():
        with replay(csv, "--device=one"):
            pass
        if large:
            with replay(recording, f"--devices={DEVICES - 1}"):
                pass

    steps(ON_FILES)
    clock = [line.partition(",")[0] for line in recording.read_text().splitlines()[1:]]
    seconds = int((float(clock[-1]) - float(clock[0])) * (COPIES if large else 1)) - 5
    serve = ("serve", "model", "--mqtt", "--no-adapt", f"--broker={url}")
    if as_call:
        broker = names["Broker"].from_url(url)
        with call("record"), closing(names["MqttTransport"](broker)) as link:
            link.client.connect()
            with closing(names["Recorder"](Path("rec"), None, seconds)) as recorder, replay(csv):
                while not recorder.finished:
                    recorder.step([link])
        with call("serve"):
            gateway = names["Gateway"]("model", names["Settings"](adapt=False), broker=broker)
            with gateway.in_background():
                until(lambda: gateway.mqtt.connected)
                feed()
                _until_quiet(time.process_time)
    else:
        with command("record", f"--seconds={seconds}", f"--broker={url}", row="record") as process:
            until(lambda: process.said("Recording"))
            with replay(csv):
                pass
        with command(*serve, row="serve") as process:
            until(lambda: process.said("Connected"))
            feed()
            _until_quiet(lambda: time.clock_gettime(~process.pid << 3 | 2))
            process.terminate()
    with command(*serve) as process:
        until(lambda: process.said("Connected"))
        steps(ON_A_GATEWAY)
        process.terminate()


def _until_quiet(cpu):
    before = -1
    while (now := cpu()) > before + 0.02:
        before = now
        time.sleep(0.5)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording", type=Path, help="a labelled CSV whose first column is time")
    parser.add_argument("--size", choices=("small", "large"))
    parser.add_argument("--way", choices=("command", "call"))
    arguments = parser.parse_args()
    recording = arguments.recording.resolve()
    # Commands go first, while this process is small.
    for way in [arguments.way] if arguments.way else ("command", "call"):
        for size in [arguments.size] if arguments.size else ("small", "large"):
            print(f"\n| {way}, {size} | wall s | CPU s | MB |\n|---|---|---|---|")
            with (
                tempfile.TemporaryDirectory() as folder,
                chdir(folder),
                LocalBroker(Path(folder)) as broker,
            ):
                measure(recording, size == "large", way == "call", broker.url)


if __name__ == "__main__":
    main()
