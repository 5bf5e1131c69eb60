"""The jobs of sockeye_check.py. Each runs Sockeye's commands in an empty folder, and returns numbers to compare."""

import contextlib
import importlib
import io
import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import mxnet as mx
import numpy as np

sys.modules["mpi4py"] = None  # Sockeye starts MPI if it finds it

JOBS = {}
WORDS = 12
DATA = "-s train.src -t train.trg -vs dev.src -vt dev.trg"
MODEL = """--num-layers 1 --num-embed 16 --transformer-model-size 16 --transformer-attention-heads 2
    --transformer-feed-forward-num-hidden 32 --max-seq-len 7 --bucket-width 4 --batch-size 16 --batch-type sentence
    --transformer-dropout-attention 0 --transformer-dropout-act 0 --transformer-dropout-prepost 0
    --max-updates 12 --checkpoint-interval 6 --decode-and-evaluate 0 --initial-learning-rate 0.01"""
# The target has the next word for each of the source's. The other two are factors.
SIDES = {"src": lambda x: x, "trg": lambda x: (x + 1) % WORDS, "odd": lambda x: x % 2, "low": lambda x: x // 4}
FACTORS = "-sf train.odd -vsf dev.odd -tf train.low -vtf dev.low"


def job(function):
    def run(folder):
        with contextlib.chdir(folder):
            write_corpus()
            return function()

    JOBS[function.__name__] = run
    return function


def write_corpus():
    numbers = np.random.RandomState(0)
    for name, count in ("train", 96), ("dev", 8):
        lines = [numbers.randint(0, WORDS, numbers.randint(2, 7)) for _ in range(count)]
        for suffix, change in SIDES.items():
            Path(f"{name}.{suffix}").write_text("".join(" ".join(map(str, change(line))) + "\n" for line in lines))


def sockeye(command, arguments):
    """Its log is dropped, and so is the hook by which it would log later errors."""
    with mock.patch.multiple(sys, argv=[command, *arguments.split()], stderr=io.StringIO(), excepthook=None):
        importlib.import_module(f"sockeye.{command}").main()


def train(options="", data=DATA, model="model", devices="--use-cpu"):
    """The perplexities at each checkpoint."""
    sockeye("train", f"{data} {MODEL} -o {model} {devices} {options}")
    rows = [
        dict(x.split("=") for x in line.split("\t")[1:]) for line in Path(model, "metrics").read_text().splitlines()
    ]
    return [np.array([[float(row[key]) for key in sorted(row) if "perplexity" in key] for row in rows])]


def translate(options="", models="model", source="dev.src"):
    """The words of all translations, with -1 after each, and their scores."""
    sockeye("translate", f"-m {models} -i {source} -o out --use-cpu --output-type json {options}")
    rows = [json.loads(line) for line in Path("out").read_text().splitlines()]
    texts = [text for row in rows for text in row.get("translations", [row["translation"]])]
    texts += [row[key] for row in rows for key in row if key.startswith("factor") and isinstance(row[key], str)]
    words = [int(word) if word.isdigit() else -1 for text in texts for word in [*text.split(), "."]]
    return [np.array(words), np.hstack([row.get("scores", row["score"]) for row in rows])]


def score(options="", model="model"):
    sockeye(
        "score",
        f"-m {model} -s dev.src -t dev.trg --output out --use-cpu --batch-size 4 --batch-type sentence {options}",
    )
    return [np.loadtxt("out")]


def trained():
    """The first run of the check to need this model trains it, and that is MXNet's if there is one."""
    kept = Path(os.environ["SOCKEYE_CHECK_MODELS"], "model")
    if not kept.exists():
        train("--max-updates 240 --checkpoint-interval 120 --length-task ratio")
        shutil.copytree("model", kept, symlinks=True)
    shutil.copytree(kept, "kept", symlinks=True)
    return "kept"


@job
def prepared_data():
    sockeye(
        "prepare_data",
        "-s train.src -t train.trg -o data --max-seq-len 7 --bucket-width 4 --shared-vocab --min-num-shards 2",
    )
    return train("--shared-vocab", data="-d data -vs dev.src -vt dev.trg") + translate()


@job
def resuming():
    train("--max-updates 6")
    return train()


@job
def decode_and_evaluate():
    return train("--decode-and-evaluate 4 --optimized-metric chrf")


@job
def plateau():
    options = "--learning-rate-reduce-num-not-improved 1 --optimized-metric bleu --decode-and-evaluate 2"
    return train(f"{options} --checkpoint-interval 3 --initial-learning-rate 0.001")


@job
def factors():
    options = "--source-factors-num-embed 4 --source-factors-combine concat --target-factors-combine sum"
    losses = train(f"{options} --weight-tying-type none", data=f"{DATA} {FACTORS}")
    return losses + translate("-if dev.odd") + score("-sf dev.odd -tf dev.low")


@job
def lhuc():
    """Of the decoder only, since MXNet's gradients for a frozen encoder change from run to run."""
    train(model="base")
    return train("--params base/params.best --lhuc decoder --allow-missing-params") + translate()


@job
def weight_tying():
    return [x for kind in ("none", "trg_softmax", "src_trg") for x in train(f"--weight-tying-type {kind}", model=kind)]


@job
def ssru():
    return train("--decoder ssru_transformer") + translate() + translate("--beam-size 1 --greedy")


@job
def other_layers():
    options = """--transformer-feed-forward-use-glu --transformer-activation-type gelu:swish1 --num-layers 2:1
        --transformer-positional-embedding-type learned --transformer-preprocess n --transformer-postprocess drn
        --loss cross-entropy --length-task length --fixed-param-strategy all_except_decoder"""
    return train(options) + translate()


@job
def clipping_and_accumulation():
    options = "--optimizer sgd --momentum 0.9 --weight-decay 0.01 --learning-rate-scheduler-type inv-sqrt-decay"
    clipping = "--gradient-clipping-type abs --gradient-clipping-threshold 0.05"
    return train(f"{options} --learning-rate-warmup 4 {clipping} --update-interval 2")


@job
def not_hybridized():
    return train("--no-hybridization") + translate("--no-hybridization")


@job
def dropout():
    rates = "--embed-dropout 0.1 --transformer-dropout-attention 0.1 --transformer-dropout-act 0.1"
    (losses,) = train(f"{rates} --transformer-dropout-prepost 0.1 --max-updates 24 --batch-type word --batch-size 80")
    assert (losses[-1] < losses[0]).all(), losses
    assert not np.array_equal(translate("--mc-dropout")[1], translate()[1])
    return []


@job
def several_devices():
    """It stops and resumes. MXNet may have no GPUs, and then gets two contexts on the CPU."""
    devices = "--device-ids 0 1 --disable-device-locking"  # Sockeye unlocks in a way that portalocker 4 refuses
    on_cpus = mock.patch("sockeye.utils.determine_context", return_value=[mx.cpu(0), mx.cpu(1)])
    with on_cpus if mx.context.num_gpus() < 2 else contextlib.nullcontext():
        train("--decode-and-evaluate 2 --max-updates 6", devices=devices)
        return train("--decode-and-evaluate 2", devices=devices)


@job
def averaging():
    train()
    sockeye("average", "model -n 2 --output model/params.00099")
    return translate("--checkpoints 99")


@job
def beam_search():
    model = trained()
    options = "--beam-size 3 --nbest-size 2", "--batch-size 3 --length-penalty-alpha 0.6 --beam-search-stop first"
    options += ("--brevity-penalty-type learned --prevent-unk --softmax-temperature 2 --max-input-length 4",)
    return [x for each in options for x in translate(each, model)]


@job
def greedy():
    return translate("--beam-size 1 --greedy", trained())


@job
def sampling():
    model = trained()
    assert not np.array_equal(*(translate(f"--sample --seed {k} --softmax-temperature 3", model)[1] for k in (1, 2)))
    assert np.array_equal(*(translate("--sample 3 --seed 1", model)[1] for _ in range(2)))
    return translate("--sample 1 --beam-size 2", model)[:1]


@job
def ensembles():
    model = trained()
    options = "--checkpoints 1 2 --ensemble-mode"
    return [x for mode in ("linear", "log_linear") for x in translate(f"{options} {mode}", f"{model} {model}")]


@job
def lexicon():
    model = trained()
    Path("table").write_text("".join(f"{k}\t{(k + j) % WORDS}\t{-j}\n" for k in range(WORDS) for j in (1, 2, 3)))
    sockeye("lexicon", f"create -i table -m {model} -k 2 -o lexicon")
    options = "--restrict-lexicon lexicon"
    return translate(options, model) + translate(f"{options} --beam-size 1 --greedy", model)


@job
def constraints():
    lines = Path("dev.src").read_text().splitlines()[:4]
    model, results = trained(), []
    Path("avoid").write_text("4 7\n9\n")
    for wish, options in ({"constraints": ["3 4"]}, ""), ({"avoid": ["2"]}, "--avoid-list avoid"):
        Path("input").write_text("".join(json.dumps({"text": line, **wish}) + "\n" for line in lines))
        # Sockeye gives `loads` an argument that Python 3.9 dropped.
        with mock.patch("json.loads", lambda text, encoding=None, loads=json.loads, **rest: loads(text, **rest)):
            results += translate(f"--json-input --batch-size 2 {options}", model, "input")
    return results


@job
def scoring():
    model = trained()
    return score(model=model) + score(
        "--score-type logprob --softmax-temperature 2 --brevity-penalty-type learned", model
    )
