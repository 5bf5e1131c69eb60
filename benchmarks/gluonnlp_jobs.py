"""The jobs of gluonnlp_check.py. Each takes an empty folder, and returns numbers to compare."""

import itertools
from pathlib import Path

import gluonnlp as nlp
import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

JOBS = {}
IS_MXNET = nd.__name__.startswith("mxnet.")
WORDS = [f"w{k}" for k in range(16)]
SIZE = len(WORDS) + 4
LENGTHS = nd.array([5, 3, 4])


def job(function):
    JOBS[function.__name__] = function
    return function


def normal(*shape):
    return nd.array(np.random.normal(size=shape))


def words(*shape, below=SIZE):
    return nd.array(np.random.randint(0, below, shape))


def vocabulary():
    return nlp.Vocab(nlp.data.count_tokens(WORDS))


def flat(nest):
    if isinstance(nest, list | tuple):
        return [array for part in nest for array in flat(part)]
    return [] if nest is None else [nest.asnumpy() if isinstance(nest, nd.NDArray) else np.asarray(nest)]


def energy(nest):
    if isinstance(nest, list | tuple):
        return sum(map(energy, nest))
    return 0 if nest is None else nd.sin(nest.astype("float32") + 1).mean()


def descend(net, inputs, optimizer="sgd"):
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.1})
    for _ in range(3):
        with autograd.record():
            loss = energy(net(*inputs))
        loss.backward()
        trainer.step(1, ignore_stale_grad=True)
        yield loss.asnumpy()


def exercise(net, *inputs, folder=None):
    """Its outputs eagerly and hybridized, three steps of training each way and, with a folder, its exported files."""
    net.initialize()
    results = []
    for active in False, True:
        net.hybridize(active)
        results += flat(net(*inputs))
        results += descend(net, inputs)
    if folder:
        expected, arrays = flat(net(*inputs)), [nd.array(x, dtype=x.dtype) for x in flat(inputs)]
        net.export(f"{folder}/net")
        names = [f"data{k}" for k in range(len(arrays))] if len(arrays) > 1 else ["data"]
        loaded = gluon.SymbolBlock.imports(f"{folder}/net-symbol.json", names, f"{folder}/net-0000.params")
        for found, wanted in zip(flat(loaded(*arrays)), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)
    return results + flat(net(*inputs))


def bert_encoder(**options):
    return nlp.model.BERTEncoder(num_layers=2, units=16, hidden_size=24, max_length=8, num_heads=2, **options)


@job
def bert(folder):
    encoder = bert_encoder(output_attention=True, output_all_encodings=True)
    net = nlp.model.BERTModel(encoder, SIZE, token_type_vocab_size=2, units=16, embed_size=16)
    results = exercise(net, words(3, 5), words(3, 5, below=2), LENGTHS, words(3, 2, below=3), folder=folder)
    for batch, length in (2, 7), (4, 4):
        inputs = words(batch, length), words(batch, length, below=2), nd.full(batch, 3), words(batch, 2, below=3)
        results += descend(net, inputs)
    return results


@job
def roberta(folder):
    encoder = bert_encoder(activation="approx_gelu")
    body = nlp.model.RoBERTaModel(encoder, SIZE, units=16, embed_size=16, use_decoder=False)
    return exercise(nlp.model.RoBERTaClassifier(body), words(3, 5), LENGTHS, folder=folder)


@job
def distilbert(folder):
    net = nlp.model.DistilBERTModel(bert_encoder(), SIZE, units=16, embed_size=16)
    return exercise(net, words(3, 5), LENGTHS, folder=folder)


@job
def bert_adam(folder):
    results = []
    for dtype, aggregate in ("float32", 1), ("float32", 4), ("float16", 1), ("float16", 4):
        net, x = nlp.model.Highway(4, 2), normal(3, 4)
        net.initialize()
        net(x)
        net.cast(dtype)
        optimizer = nlp.optimizer.BERTAdam(0.01, wd=0.1, clip_gradient=0.5, multi_precision=True)
        optimizer.aggregate_num = aggregate
        trainer, parameters = gluon.Trainer(net.collect_params(), optimizer), list(net.collect_params().values())
        for step in range(3):
            with autograd.record():
                loss = sum(energy(parameter.data()) for parameter in parameters)
            loss.backward()
            results.append(nlp.utils.clip_grad_global_norm(parameters, 0.3) if dtype == "float32" else None)
            trainer.step(2)
            if step == 1:
                nlp.utils.save_states(trainer, f"{folder}/states")
                nlp.utils.load_states(trainer, f"{folder}/states")
        results += [parameter.data() for parameter in parameters]
    return flat(results)


def translator():
    parts = nlp.model.transformer.get_transformer_encoder_decoder(1, 2, units=16, hidden_size=24)
    vocab = vocabulary()
    return nlp.model.translation.NMTModel(vocab, vocab, *parts, embed_size=16, share_embed=True, tie_weights=True)


@job
def transformer(folder):
    encoder = nlp.model.TransformerEncoder(num_layers=1, units=16, hidden_size=24, num_heads=2)
    results = exercise(encoder, normal(3, 5, 16), None, LENGTHS, folder=folder)
    return results + exercise(translator(), words(3, 5), words(3, 6), LENGTHS, LENGTHS + 1)


@job
def translation(folder):
    net, source, results = translator(), words(3, 5), []
    net.initialize()

    def step(word, states):
        scores, states, _ = net.decode_step(word, states)
        return nd.log_softmax(scores), states

    for active in False, True:
        net.hybridize(active)
        states = net.decoder.init_state_from_encoder(net.encode(source, valid_length=LENGTHS)[0], LENGTHS)
        results += flat(nlp.model.BeamSearchSampler(2, step, eos_id=3, max_length=5)(nd.full(3, 2), states))
    return results


@job
def parallel(folder):
    net, contexts = translator(), [mx.cpu(0), mx.cpu(1)]
    smoothing, loss = nlp.loss.LabelSmoothing(units=SIZE), nlp.loss.MaskedSoftmaxCELoss(sparse_label=False)
    net.initialize(ctx=contexts)
    for block in net, smoothing, loss:
        block.hybridize(static_alloc=True)
    workers = nlp.utils.Parallel(2, nlp.model.transformer.ParallelTransformer(net, smoothing, loss, 1))
    trainer, results = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}), []
    for _ in range(4):
        for context in contexts:
            batch = words(3, 5), words(3, 5), LENGTHS, LENGTHS
            workers.put(([array.as_in_context(context) for array in batch], 3))
        results.append(sum(workers.get().asscalar() for _ in contexts))
        trainer.step(2)
    return flat([np.float32(results)])


@job
def standard_rnn(folder):
    results = []
    for mode in "lstm", "gru", "rnn_tanh":
        net = nlp.model.train.StandardRNN(mode, SIZE, 8, 8, 2, dropout=0, tie_weights=True)
        results += exercise(net, words(5, 3), net.begin_state(batch_size=3, func=nd.zeros))
    net = nlp.model.StandardRNN("lstm", SIZE, 8, 12, 2, 0, False)
    return results + exercise(net, words(5, 3), folder=folder)


@job
def awd_rnn(folder):
    net = nlp.model.AWDRNN("lstm", SIZE, 8, 12, 2, True, 0, 0, 0, 0, 0)
    return exercise(net, words(5, 3), net.begin_state(batch_size=3, func=nd.zeros), folder=folder)


@job
def weight_drop(folder):
    """A dropped weight has no gradient, and none is dropped outside training."""
    results, x = [], words(5, 3)
    for active in False, True:
        net = nlp.model.train.AWDRNN("lstm", SIZE, 8, 12, 2, True, 0, 0.5, 0, 0, 0)
        net.initialize()
        net.hybridize(active)
        results += flat(net(x)[0])
        masks = []
        for _ in range(2):
            with autograd.record():
                loss = energy(net(x)[0])
            loss.backward()
            masks.append(net.encoder[0].l0_h2h_weight.grad().asnumpy() == 0)
        assert 0.35 < masks[0].mean() < 0.65 and not np.array_equal(*masks), masks[0].mean()
        net.save_parameters(f"{folder}/net.params")
        net.load_parameters(f"{folder}/net.params")
        results += flat(net(x)[0])
    return results


@job
def cache_model(folder):
    model = nlp.model.AWDRNN("lstm", SIZE, 8, 12, 2, True, 0, 0, 0, 0, 0)
    net, results = nlp.model.train.CacheCell(model, SIZE, window=3, theta=0.6, lambdas=0.2), []
    net.initialize()
    history = None, None, net.begin_state(batch_size=1, func=nd.zeros)
    for _ in range(2):
        outputs, *history = net(words(5, 1), words(5, 1), *history)
        results += flat(outputs)
    return results


def candidates(label):
    """Five classes, and how often each of them and of the labels is expected among the samples."""
    return nd.array([0, 1, 2, 5, 9]), nd.array([0.9, 0.6, 0.4, 0.2, 0.1]), 1 / (label + 2)


@job
def big_rnn(folder):
    net = nlp.model.BigRNN(SIZE, 8, 12, 2, 8)
    results = exercise(net, words(4, 3), net.begin_state(batch_size=3, func=nd.zeros))
    for sparse_weight, sparse_grad in (False, False), (False, True), (True, True):
        net = nlp.model.train.BigRNN(SIZE, 8, 12, 1, 8, 5, sparse_weight=sparse_weight, sparse_grad=sparse_grad)
        net.initialize()
        net.hybridize()
        x, label, states = words(4, 3), words(4, 3), net.begin_state(batch_size=3, func=nd.zeros)
        results += descend(net, (x, label, states, candidates(label)), "adagrad")
    return results


@job
def sampled_softmax(folder):
    results, label = [], words(3)
    for kind in nlp.model.ISDense, nlp.model.NCEDense:
        results += exercise(kind(SIZE, 5, 8), normal(3, 8), candidates(label), label)
    for kind in nlp.model.SparseISDense, nlp.model.SparseNCEDense:
        net, x = kind(SIZE, 5, 8), normal(3, 8)
        net.initialize()
        results += descend(net, (x, candidates(label), label))
    return results


@job
def elmo(folder):
    net = nlp.model.ELMoBiLM("lstmpc", 8, [[1, 4], [2, 4]], 4, 262, 1, "relu", 6, 8, 12, 8, 2, 3, 3)
    # No character comes twice, or rounding would decide which places tie for a maximum, and share its gradient.
    characters = nd.array(np.random.permutation(262)[:48].reshape(2, 4, 6))
    states, mask = net.begin_state(nd.zeros, batch_size=2), nd.array([[1, 1, 1, 1], [1, 1, 1, 0]])
    results = exercise(net, characters, states, folder=folder)
    net.hybridize(not IS_MXNET)  # whose symbols cannot broadcast the mask
    return results + flat(net(characters, states, mask))


@job
def bilm(folder):
    results = []
    for mode in "lstm", "gru":
        net = nlp.model.BiLMEncoder(mode, 2, 8, 8)
        results += exercise(net, normal(4, 2, 8), net.begin_state(nd.zeros, batch_size=2), nd.ones((2, 4)))
    return results


@job
def attention_cells(folder):
    dot, results = nlp.model.DotProductAttentionCell, []
    mask = nd.array(np.tril(np.ones((2, 3, 4))))
    for cell in (
        dot(8, luong_style=True),
        dot(8, normalized=True),
        nlp.model.MLPAttentionCell(8, normalized=True),
        nlp.model.MultiHeadAttentionCell(dot(), 8, 8, 8, 2),
    ):
        results += exercise(cell, normal(2, 3, 8), normal(2, 4, 8), normal(2, 4, 6), mask, folder=folder)
    return results


@job
def small_blocks(folder):
    encoder = nlp.model.ConvolutionalEncoder(6, (4, 4), (1, 3), output_size=5)
    results = exercise(encoder, normal(5, 2, 6), words(5, 2, below=2), folder=folder)
    results += exercise(nlp.model.Highway(6, 2), normal(3, 6), folder=folder)
    return results + exercise(nlp.model.PositionwiseFFN(units=6, hidden_size=8, activation="gelu"), normal(2, 3, 6))


@job
def embedding_models(folder):
    indices, results = {word: k for k, word in enumerate(WORDS)}, []
    subwords = nlp.vocab.create_subword_function("NGramHashes", ngrams=[2, 3], num_subwords=24)
    for net, width in (
        (nlp.model.train.CSREmbeddingModel(indices, 4, mx.init.Uniform()), 16),
        (nlp.model.train.FasttextEmbeddingModel(indices, subwords, 4, mx.init.Uniform()), 40),
    ):
        rows = nd.sparse.csr_matrix(([1, 0.5, 0.5], [2, 7, width - 1], [0, 1, 3]), shape=(2, width), dtype="float32")
        results += exercise(net, rows)
        results += descend(net, [rows], "groupadagrad")
        results += flat([net["w3"], net[["w1", "w12"]]])
    return results + flat(net["unseen"])


@job
def token_embedding(folder):
    lines = [" ".join([word, *map(str, np.random.normal(size=4))]) + "\n" for word in WORDS]
    Path(folder, "vectors.txt").write_text("".join(lines))
    embedding = nlp.embedding.TokenEmbedding.from_file(f"{folder}/vectors.txt", allow_extend=True)
    embedding[["w1", "new"]] = normal(2, 4)
    embedding.serialize(f"{folder}/vectors.npz")
    vocab = nlp.Vocab.from_json(vocabulary().to_json())
    vocab.set_embedding(embedding, nlp.embedding.TokenEmbedding.deserialize(f"{folder}/vectors.npz"))
    return flat(
        [vocab.embedding.idx_to_vec, vocab.embedding["w2"], embedding[["new", "absent"]], np.array(vocab[WORDS])]
    )


@job
def embedding_evaluation(folder):
    evaluation, vectors, results = nlp.embedding.evaluation, normal(SIZE, 6), []
    questions = nd.array([1, 2]), nd.array([3, 4]), nd.array([5, 6])
    blocks = [(evaluation.WordEmbeddingSimilarity(vectors), questions[:2])]
    blocks += [
        (evaluation.WordEmbeddingAnalogy(vectors, kind, k=2), questions) for kind in ("ThreeCosMul", "ThreeCosAdd")
    ]
    for (block, inputs), active in itertools.product(blocks, (False, True)):
        block.initialize(force_reinit=True)
        block.hybridize(active)
        results += flat(block(*inputs))
    return results


class Decoder(gluon.HybridBlock):
    """One step of a language model, whose states have the batch on their second axis."""

    def __init__(self):
        super().__init__()
        self.model = nlp.model.StandardRNN("lstm", SIZE, 8, 8, 1, 0, False)
        self.initialize()
        self.model(words(1, 2))
        self.model.decoder[0].bias.set_data(normal(SIZE) / 4)

    def state_info(self, *args, **kwargs):
        return self.model.state_info(*args, **kwargs)

    def hybrid_forward(self, F, word, states):
        scores, states = self.model(word.expand_dims(0), states)
        return F.log_softmax(8 * scores.reshape((-3, 0))), states


def sample(sampler, decoder):
    return flat(sampler(nd.array([4, 7]), decoder.model.begin_state(batch_size=2, func=nd.zeros)))


@job
def beam_search(folder):
    decoder, results = Decoder(), []
    options = {"decoder": decoder, "eos_id": 3, "scorer": nlp.model.BeamSearchScorer(0.6, 4), "max_length": 6}
    for active in False, True:
        decoder.hybridize(active)
        results += sample(nlp.model.BeamSearchSampler(3, **options), decoder)
    sampler = nlp.model.HybridBeamSearchSampler(batch_size=2, beam_size=3, vocab_size=SIZE, **options)
    results += sample(sampler, decoder)
    sampler.hybridize(not IS_MXNET)  # which fails to infer this sampler's dtypes
    return results + sample(sampler, decoder)


@job
def random_samplers(folder):
    decoder = Decoder()
    drawn, scores, _ = sample(nlp.model.SequenceSampler(8, decoder, 3, max_length=6, temperature=4), decoder)
    assert len(np.unique(drawn[0], axis=0)) > 1 and (scores < 0).all()
    sampler = nlp.data.UnigramCandidateSampler(nd.array([1, 2, 3, 4]))
    sampler.initialize()
    for active in False, True:
        sampler.hybridize(active)
        shares = np.bincount(sampler(nd.zeros((100, 100))).asnumpy().astype(int).ravel()) / 10000
        np.testing.assert_allclose(shares, [0.1, 0.2, 0.3, 0.4], atol=0.03)
    return sample(nlp.model.SequenceSampler(2, decoder, 3, max_length=6, top_k=1), decoder)[::2]


@job
def losses_and_metrics(folder):
    scores, labels, results = normal(3, 5, SIZE), words(3, 5), []
    results.append(nlp.loss.TemporalActivationRegularizationLoss(2)(scores, scores * 2))
    for loss, *inputs in (
        (nlp.loss.MaskedSoftmaxCELoss(), scores, labels, LENGTHS),
        (nlp.loss.LabelSmoothing(units=SIZE), labels),
        (nlp.loss.LabelSmoothing(units=SIZE, sparse_label=False), scores.softmax()),
        (nlp.loss.ActivationRegularizationLoss(2), scores, scores + 1),
    ):
        results.append(loss(*inputs))
        loss.hybridize()
        results.append(loss(*inputs))
    accuracy, normalized = nlp.metric.MaskedAccuracy(axis=2), nlp.metric.LengthNormalizedLoss()
    accuracy.update([scores.argmax(2) * words(3, 5, below=2)], [scores], [words(3, 5, below=2)])
    normalized.update([labels, LENGTHS], scores.abs().sum())
    bias = nd.zeros(6)
    nlp.initializer.HighwayBias(1, -3)(mx.init.InitDesc("weight"), bias)
    return flat([*results, bias, np.array([accuracy.get()[1], normalized.get()[1]], "float32")])


def sentences():
    return [(np.random.randint(0, SIZE, 2 + k % 5), k % 2) for k in range(12)]


def padded():
    return nlp.data.batchify.Tuple(nlp.data.batchify.Pad(pad_val=0, ret_length=True), nlp.data.batchify.Stack())


@job
def sharded_loader(folder):
    data, results = gluon.data.SimpleDataset(sentences()), []
    sampler = nlp.data.FixedBucketSampler([len(x) for x, _ in data], 3, num_buckets=2, num_shards=2)
    for options in {}, {"num_workers": 1, "pin_memory": False}, {"num_workers": 1, "thread_pool": True}:
        results += flat(list(nlp.data.ShardedDataLoader(data, batch_sampler=sampler, batchify_fn=padded(), **options)))
    sampler = nlp.data.SortedBucketSampler([len(x) for x, _ in data], 4)
    return results + flat(list(gluon.data.DataLoader(data, batch_sampler=sampler, batchify_fn=padded(), num_workers=1)))


def read_arrays(names):
    return nlp.data.NumpyDataset(names[0] if isinstance(names, list) else names)


def in_threes(dataset):
    return gluon.data.BatchSampler(gluon.data.SequentialSampler(len(dataset)), 3)


@job
def dataset_loader(folder):
    results = []
    for k in range(2):
        np.savez(f"{folder}/{k}.npz", x=np.random.normal(size=(6, 2)), y=np.arange(6))
    for workers in 0, 1:
        files, stack = nlp.data.SplitSampler(2, shuffle=False), nlp.data.batchify.Stack()
        loader = nlp.data.DatasetLoader(
            f"{folder}/*.npz", files, read_arrays, in_threes, batchify_fn=nlp.data.batchify.Tuple(stack, stack),
            num_dataset_workers=workers, num_batch_workers=workers,
        )  # fmt: skip
        results += flat(list(loader))
    return results


@job
def streams(folder):
    vocab, batchify = vocabulary(), nlp.data.batchify
    for k in range(2):
        Path(folder, f"{k}.txt").write_text("".join(" ".join(np.random.choice(WORDS, 5)) + "\n" for _ in range(6)))
    corpus = nlp.data.CorpusDataset(f"{folder}/0.txt", flatten=True, eos="<eos>")
    results = flat(
        [batchify.CorpusBatchify(vocab, 3)(corpus)[:], list(batchify.CorpusBPTTBatchify(vocab, 4, 3)(corpus))]
    )
    files = nlp.data.SimpleDatasetStream(nlp.data.CorpusDataset, f"{folder}/*.txt", "sequential", eos="<eos>")
    stream = batchify.StreamBPTTBatchify(vocab, 4, 3, sampler="sequential")(files)
    for kind in "thread", "process":
        results += flat(list(nlp.data.PrefetchingStream(stream, worker_type=kind)))
    return results
