"""Every writer is atomic, and every reader says what is wrong. tests/fuzz damages files at random."""

import gzip
import json
import os
import signal
import struct
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import hybrid as mx
from graph_helpers import assert_same, chain, dense, sample
from hybrid import gluon, nd, recordio, sym
from hybrid._formats.idx import read_idx
from hybrid.gluon.data import vision

WRITERS = """
import os, resource, signal, sys
import hybrid as mx
net = mx.gluon.nn.Dense(64, in_units=64, prefix=sys.argv[1])
net.initialize(mx.init.Constant(len(sys.argv[1])))
net.hybridize()
trainer = mx.gluon.Trainer(net.collect_params(), "adam")
mx.gluon.TrainStep(net, None, trainer)(mx.nd.ones((1, 64)))
net(mx.nd.ones((1, 64)))

def records():
    writer = mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "w")
    for key in range(200):
        writer.write_idx(key, sys.argv[1].encode())
    writer.close()

writers = [
    lambda: net.save_parameters("a.params"),
    lambda: net.export("b"),
    lambda: net.save("c"),
    lambda: net(mx.sym.var("data")).save("d.json"),
    lambda: mx.checkpoint.save("a.checkpoint", net, trainer),
    lambda: trainer.save_states("a.states"),
    records,
]
for number, write in enumerate(writers):
    if sys.argv[1] == "old":
        write()
    elif child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    else:
        # Past this size a write kills the process, or fails as it does on a full disk.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if sys.argv[1] == "killed" else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, [100 if number == 3 else 1200] * 2)
        try:
            write()
        except OSError as error:
            os._exit(3 if error.filename and not error.filename.endswith(".tmp") else 4)
        os._exit(0)
"""


def run(script, folder, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], cwd=folder, capture_output=True, text=True)


def test_every_save_keeps_the_old_file_on_a_full_disk_or_a_kill(tmp_path):
    def contents(pattern):
        return {path.name: path.read_bytes() for path in tmp_path.glob(pattern)}

    assert run(WRITERS, tmp_path, "old").stderr == ""
    old = contents("*")
    assert len(old) == 10
    assert run(WRITERS, tmp_path, "full").stdout.split() == ["3"] * 7
    assert contents("*") == old
    assert run(WRITERS, tmp_path, "killed").stdout.split() == [str(-signal.SIGXFSZ)] * 7
    assert contents("[!.]*") == old


def records(path):
    with recordio.MXRecordIO(path, "r") as reader:
        return list(iter(reader.read, None))


def test_a_record_writer_that_is_never_closed_keeps_its_work_unless_it_crashed(tmp_path):
    start = "import hybrid as mx, os, sys\nwriter = mx.recordio.MXRecordIO('a.rec', 'w')\nwriter.write(b'%s')\n"
    fork = "if not os.fork(): sys.exit()\nos.wait()\nwriter.write(b'more')"
    assert run(start % "kept" + fork, tmp_path).stderr == ""
    assert "KeyError" in run(start % "lost" + "raise KeyError", tmp_path).stderr
    with pytest.raises(KeyError), recordio.MXRecordIO(tmp_path / "a.rec", "w") as writer:
        writer.write(b"lost")
        raise KeyError
    assert records(tmp_path / "a.rec") == [b"kept", b"more"]
    recordio.MXRecordIO(tmp_path / "a.rec", "w").write(b"dropped")
    assert records(tmp_path / "a.rec") == [b"dropped"]
    assert os.listdir(tmp_path) == ["a.rec"]


def test_a_save_keeps_links_modes_and_pipes(tmp_path):
    real, link, pipe = (tmp_path / name for name in ("real", "link", "pipe"))
    real.touch(0o600)
    link.symlink_to(real)
    nd.save(link, nd.ones(2))
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        nd.save(pipe, nd.ones(2))
    assert received.result() == real.read_bytes() and pipe.is_fifo()


@pytest.mark.parametrize("fault", ["shape", "dtype", "missing", "extra", "cut"])
def test_a_load_is_all_or_nothing(tmp_path, fault):
    net, x, path = chain(dense(sample(3, 3)), dense(sample(3, 3))), sample(2, 3), tmp_path / "a.params"
    net.hybridize()
    before, good = net(x), nd.ones((3, 3))
    last = {"shape": {"1.weight": good[1:]}, "dtype": {"1.weight": good.astype("float64")}, "missing": {}}
    nd.save(path, {"0.weight": good, **last.get(fault, {"1.weight": good, "2.weight": good})})
    path.write_bytes(path.read_bytes()[: -1 if fault == "cut" else None])
    with pytest.raises(mx.MXNetError, match=r"a\.params"):
        net.load_parameters(path)
    assert_same(net(x), before)
    assert_same(net[0].weight.data(), sample(3, 3))


def write_records(path):
    with recordio.MXRecordIO(path, "w") as writer:
        writer.write(bytes(100))


COCO = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "猫"}]}
# How to write a good file of each kind, and how to read it.
FORMATS = {
    "params": (lambda path: nd.save(path, nd.ones(30)), nd.load),
    "symbol": (lambda path: sym.relu(sym.var("é")).save(path), sym.load),
    "checkpoint": (mx.checkpoint.save, mx.checkpoint.load),
    "recordio": (write_records, records),
    "idx": (lambda path: path.write_bytes(gzip.compress(b"\0\0\x08\x01\0\0\0\x63" + bytes(range(99)))), read_idx),
    "coco": (lambda path: path.write_text(json.dumps(COCO)), lambda path: vision.COCODetection(path.parent, path)),
}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda good: b"\n<!DOCTYPE html>\n<title>Sign in</title>", "HTML page"),
        (lambda good: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (lambda good: good[: len(good) // 2], "cut short"),
    ],
    ids=["html", "lfs", "cut"],
)
def test_a_failed_download_is_named_for_what_it_is(tmp_path, kind, spoil, words):
    (write, read), path = FORMATS[kind], tmp_path / "模型 é 100%"
    write(path)
    read(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(mx.MXNetError, match=f"模型 é 100%.*{words}"):
        read(path)


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("params", struct.pack("<3QIiiq3i", 0x112, 0, 1, 0xF993FAC9, 0, 1, 2**28, 1, 0, 0)),
        ("checkpoint", b"HYBRIDCK" + struct.pack("<IIQ", 1, 0, 2**25)),
        ("checkpoint", b"HYBRIDCK" + struct.pack("<IIQ", 1, 0, 45) + b'{"arrays":[["int8",[999999999]]],"content":0}'),
        ("recordio", struct.pack("<2I", 0xCED7230A, 2**28)),
        ("idx", struct.pack(">2I", 0x801, 2**30)),
    ],
)
def test_a_claimed_size_is_checked_before_it_is_allocated(tmp_path, kind, content):
    (tmp_path / "liar").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(mx.MXNetError, match="cut short"):
            FORMATS[kind][1](tmp_path / "liar")
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["symbol", "coco"])
def test_json_may_have_a_bom_and_crlf(tmp_path, kind):
    (write, read), path = FORMATS[kind], tmp_path / "a.json"
    write(path)
    text = json.dumps(json.loads(path.read_bytes()), indent=1, ensure_ascii=False)
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert (read(path).list_arguments() == ["é"]) if kind == "symbol" else (read(path).classes == ["猫"])


def test_names_from_files_put_no_control_codes_on_the_terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "w\x1b[2J\x07\x9b"
    nd.save("a-0000.params", {name: nd.ones((2, 2))})
    nd.save("b.params", {name: nd.ones((5, 5))})
    sym.FullyConnected(sym.var("data"), sym.var(name), num_hidden=2, no_bias=True, name=name).save("a-symbol.json")

    def imported(*params):
        return gluon.SymbolBlock.imports("a-symbol.json", "data", *params)

    for mistake in [
        lambda: dense(sample(2, 2)).load_parameters("a-0000.params"),
        lambda: dense(sample(2, 2)).collect_params().load("a-0000.params"),
        lambda: imported("a-0000.params")(nd.ones((1, 3))),
        lambda: imported("a-0000.params").collect_params().load("b.params"),
        lambda: imported("a-0000.params").params[name].set_data(nd.ones(7)),
        lambda: imported()(nd.ones((1, 2))),
        lambda: sym.load("a-symbol.json").bind(mx.cpu(), {"data": nd.ones((1, 2))}),
    ]:
        with pytest.raises((mx.MXNetError, RuntimeError, ValueError)) as caught:
            mistake()
        assert str(caught.value).replace("\n", " ").isprintable(), repr(caught.value)
    for shown in imported(), imported().collect_params(), sym.load("a-symbol.json"):
        assert repr(shown).replace("\n", " ").isprintable()
