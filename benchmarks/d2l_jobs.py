"""The jobs of d2l_check.py. Each takes an empty folder, trains with d2l's own code, and returns numbers to compare."""

import numpy as onp
import pandas as pd
from d2l import mxnet as d2l
from mxnet import autograd, gluon, init, metric, np, npx
from mxnet.gluon import nn, rnn

JOBS = {}
CPU = d2l.try_gpu()
WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight"]


def job(function):
    JOBS[function.__name__] = function
    return function


def normal(*shape):
    return np.array(onp.random.normal(size=shape).astype("float32"))


def weights(net):
    return [parameter.data() for parameter in net.collect_params().values()]


def sentence(length):
    first = onp.random.randint(len(WORDS))
    return [WORDS[(first + step) % len(WORDS)] for step in range(length)]


def trainer_of(net, name="sgd", rate=0.1):
    return gluon.Trainer(net.collect_params(), name, {"learning_rate": rate})


def pictures(count, side):
    labels = np.arange(count) % 2
    return normal(count, 1, side, side) + 2 * labels.reshape(-1, 1, 1, 1) - 1, labels


@job
def softmax_regression(folder):
    batches, net = d2l.load_array(pictures(64, 4), 16), nn.Dense(2)
    net.initialize()
    d2l.train_ch3(net, batches, batches, gluon.loss.SoftmaxCELoss(), 3, trainer_of(net))
    return [*weights(net), d2l.evaluate_accuracy(net, batches)]


@job
def optimizers(folder):
    features = normal(200, 3)
    batches = d2l.load_array((features, np.dot(features, np.array([1, -2, 3]))), 20)
    for name in "sgd", "adagrad", "rmsprop", "adadelta", "adam":
        d2l.train_concise_ch11(name, {}, batches, 1)
    _, losses = d2l.train_ch11(lambda params, *_: d2l.sgd(params, 0.5, 1), None, {}, batches, 3, 4)
    return [losses[-1] < 1e-3]


@job
def resnet(folder):
    net = nn.Sequential()
    net.add(nn.Conv2D(4, 3), d2l.Residual(4), d2l.Residual(8, True, 2), nn.GlobalAvgPool2D(), nn.Dense(2))
    batches = d2l.load_array(pictures(32, 10), 8)
    d2l.train_ch6(net, d2l.load_array(pictures(40, 10), 8), batches, 1, 0.05, CPU)
    d2l.train_ch13(net, d2l.load_array(pictures(40, 10), 8), batches, gluon.loss.SoftmaxCELoss(), trainer_of(net), 1)
    whole = d2l.resnet18(2)
    whole.initialize()
    return [*weights(net), whole(normal(2, 1, 16, 16))]


def language_model(make):
    lines = [" ".join(sentence(8)) for _ in range(12)]
    letters = d2l.tokenize(lines, "char")
    vocab = d2l.Vocab(letters)
    corpus = [vocab[letter] for line in letters for letter in line]
    batches = [*d2l.seq_data_iter_sequential(corpus, 4, 7)]
    net = make(len(vocab))
    d2l.train_ch8(net, batches, vocab, 1, 2, CPU)
    d2l.train_ch8(net, [*d2l.seq_data_iter_random(corpus, 4, 7)], vocab, 1, 1, CPU, use_random_iter=True)
    return [net(batches[0][0], net.begin_state(4, ctx=CPU))[0]]


@job
def rnn_from_scratch(folder):
    def parameters(size, hidden, device):
        made = [normal(*shape) / 8 for shape in [(size, hidden), (hidden, hidden), (hidden,), (hidden, size)]]
        for parameter in made:
            parameter.attach_grad()
        return made

    def forward(inputs, state, parameters):
        (hidden,), (from_input, from_hidden, bias, to_output), outputs = state, parameters, []
        for step in inputs:
            hidden = np.tanh(np.dot(step, from_input) + np.dot(hidden, from_hidden) + bias)
            outputs.append(np.dot(hidden, to_output))
        return np.concatenate(outputs), (hidden,)

    def begin(batch, hidden, device):
        return (np.zeros((batch, hidden), ctx=device),)

    return language_model(lambda size: d2l.RNNModelScratch(size, 8, CPU, parameters, begin, forward))


@job
def recurrent_layers(folder):
    layers = rnn.RNN(8), rnn.GRU(8), rnn.LSTM(8, 2), rnn.LSTM(8, bidirectional=True)
    return [x for layer in layers for x in language_model(lambda size, layer=layer: d2l.RNNModel(layer, size))]


class AdditiveDecoder(d2l.AttentionDecoder):
    def __init__(self, size):
        super().__init__()
        self.attend, self.table = d2l.AdditiveAttention(8, 0), nn.Embedding(size, 8)
        self.layer, self.head = rnn.GRU(8, 2), nn.Dense(size, flatten=False)

    def init_state(self, encoded, lengths):
        return encoded[0].swapaxes(0, 1), encoded[1], lengths

    def forward(self, tokens, state):
        (memory, hidden, lengths), outputs = state, []
        for step in self.table(tokens).swapaxes(0, 1):
            context = self.attend(np.expand_dims(hidden[0][-1], 1), memory, memory, lengths)
            output, hidden = self.layer(np.concatenate((context, step[:, None]), -1).swapaxes(0, 1), hidden)
            outputs.append(output)
        return self.head(np.concatenate(outputs)).swapaxes(0, 1), (memory, hidden, lengths)


class MultiHeadDecoder(d2l.AttentionDecoder):
    def __init__(self, size):
        super().__init__()
        self.table, self.positions = nn.Embedding(size, 8), d2l.PositionalEncoding(8, 0)
        self.own, self.cross = d2l.MultiHeadAttention(8, 2, 0), d2l.MultiHeadAttention(8, 2, 0)
        self.norm, self.head = d2l.AddNorm(0), nn.Dense(size, flatten=False)

    def init_state(self, encoded, lengths):
        return encoded, lengths

    def forward(self, tokens, state):
        x = self.positions(self.table(tokens))
        x = x + self.own(x, x, x, np.tile(np.arange(1, x.shape[1] + 1), (x.shape[0], 1)))
        return self.head(self.norm(x, self.cross(x, state[0], state[0], state[1]))), state


def translate(make_encoder, make_decoder):
    source = [sentence(onp.random.randint(1, 5)) for _ in range(24)]
    vocab = d2l.Vocab(source, reserved_tokens=["<pad>", "<bos>", "<eos>"])
    arrays = [x for lines in (source, [line[::-1] for line in source]) for x in d2l.build_array_nmt(lines, vocab, 6)]
    net = d2l.EncoderDecoder(make_encoder(len(vocab)), make_decoder(len(vocab)))
    d2l.train_seq2seq(net, d2l.load_array(arrays, 10), 0.01, 2, vocab, CPU)
    text, _ = d2l.predict_seq2seq(net, "two three", vocab, vocab, 6, CPU)
    return net, [net(arrays[0], arrays[2], arrays[1])[0], [0, *vocab[text.split()]]]


@job
def sequence_to_sequence(folder):
    return translate(lambda size: d2l.Seq2SeqEncoder(size, 8, 8, 2), AdditiveDecoder)[1]


@job
def transformer(folder):
    net, results = translate(lambda size: d2l.TransformerEncoder(size, 8, 16, 2, 2, 0), MultiHeadDecoder)
    attention = np.concatenate(net.encoder.attention_weights)[:4].reshape(2, 2, 6, 6)
    d2l.show_heatmaps(attention, "keys", "queries")
    return [*results, attention]


@job
def bert(folder):
    data = d2l._WikiTextDataset([[" ".join(sentence(4)) for _ in range(3)] for _ in range(12)], 14)
    net = d2l.BERTModel(len(data.vocab), 8, 16, 2, 2, 0, max_len=14)
    net.initialize(init.Xavier())
    trainer, losses = trainer_of(net), []
    for batch in gluon.data.DataLoader(data, 8, shuffle=True, num_workers=1):
        shards = [gluon.utils.split_and_load(x, [CPU], even_split=False) for x in batch]
        with autograd.record():
            _, _, (loss,) = d2l._get_batch_loss_bert(net, gluon.loss.SoftmaxCELoss(), len(data.vocab), *shards)
        loss.backward()
        trainer.step(1)
        losses.append(loss)
    return [*losses, *net(*batch[:2], batch[2].reshape(-1), batch[3])]


@job
def word_vectors(folder):
    centres, contexts = d2l.get_centers_and_contexts([list(range(1, 8))] * 3, 2)
    data = gluon.data.ArrayDataset(centres, contexts, [[0, 8]] * len(centres))
    net = nn.Sequential()
    net.add(nn.Embedding(9, 4), nn.Embedding(9, 4))
    net.initialize()
    trainer, criterion = trainer_of(net), gluon.loss.SigmoidBCELoss()
    for centre, others, mask, label in gluon.data.DataLoader(data, 8, batchify_fn=d2l.batchify):
        with autograd.record():
            scores = npx.batch_dot(net[0](centre), net[1](others).swapaxes(1, 2))
            loss = criterion(scores.reshape(label.shape), label, mask) * mask.shape[1] / mask.sum(axis=1)
        loss.backward()
        trainer.step(8)
    return weights(net)


@job
def detection(folder):
    images, corners = normal(4, 3, 6, 6), np.array(onp.random.uniform(0.05, 0.4, (4, 1, 2)).astype("float32"))
    labels = np.concatenate([np.zeros((4, 1, 1)), corners, corners + 0.45], axis=2)
    net = nn.Conv2D(4 * 6, 3, padding=1)
    net.initialize()
    trainer, anchors = trainer_of(net), d2l.multibox_prior(images, [0.4, 0.6], [1, 2, 0.5])
    for _ in range(3):
        with autograd.record():
            guesses = npx.batch_flatten(net(images).transpose(0, 2, 3, 1)).reshape(4, -1, 6)
            classes, offsets = guesses[:, :, :2], guesses[:, :, 2:].reshape(4, -1)
            targets, masks, truth = d2l.multibox_target(anchors, labels)
            loss = gluon.loss.SoftmaxCELoss()(classes, truth) + gluon.loss.L1Loss()(offsets * masks, targets * masks)
        loss.backward()
        trainer.step(4)
    found = d2l.multibox_detection(npx.softmax(classes).transpose(0, 2, 1)[:1], offsets[:1], anchors)
    d2l.show_bboxes(d2l.plt.imshow(images[0, 0].asnumpy()).axes, found[0, :3, 2:] * 6, ["a", "b", "c"])
    return [*weights(net), targets, truth, found[0, :5]]


@job
def segmentation(folder):
    colours = np.array(d2l.VOC_COLORMAP, dtype="uint8")[np.array(onp.random.randint(0, 21, (9, 9)))]
    _, label = d2l.voc_rand_crop(normal(9, 9, 3), colours, 9, 9)
    return [d2l.voc_label_indices(label, d2l.voc_colormap2label())]


class Factors(nn.Block):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(12, 4), nn.Embedding(12, 4)

    def forward(self, users, items):
        return (self.users(users) * self.items(items)).sum(axis=1).flatten()


def ratings(feedback):
    rows = [(user, (user + 3 * k) % 12 + 1, k + 1, k) for user in range(1, 13) for k in range(4)]
    return [
        d2l.load_data_ml100k(x, 12, 12, feedback)
        for x in d2l.split_data_ml100k(pd.DataFrame(rows), 12, 12, "seq-aware")
    ]


@job
def recommender_ratings(folder):
    def error(net, batches, devices):
        rmse = metric.RMSE()
        for users, items, truth in batches:
            rmse.update(labels=[truth], preds=[net(users, items)])
        return rmse.get()[1]

    train, test = (d2l.load_array([np.array(x) for x in part[:3]], 8) for part in ratings("explicit"))
    net = Factors()
    net.initialize()
    d2l.train_recsys_rating(net, train, test, gluon.loss.L2Loss(), trainer_of(net), 2, [CPU], error)
    return [*weights(net), float(error(net, test, None))]


@job
def recommender_ranking(folder):
    (users, items, _, seen), (*_, held_out) = ratings("implicit")
    batches = d2l.load_array([np.array(users), np.array(items), (np.array(items) + 1) % 12], 8)
    net = Factors()
    net.initialize()
    for loss in d2l.BPRLoss(), d2l.HingeLossbRec():
        d2l.train_ranking(
            net, batches, held_out, loss, trainer_of(net), None, 12, 12, 1, [CPU], d2l.evaluate_ranking, seen
        )
    return [*weights(net), *d2l.evaluate_ranking(net, held_out, None, seen, 12, 12, [CPU])]


@job
def several_devices(folder):
    net, devices = nn.Sequential(), [npx.cpu(0), npx.cpu(1)]
    net.add(nn.Conv2D(4, 3), d2l.Residual(4), nn.GlobalAvgPool2D(), nn.Dense(2))
    net.initialize(ctx=devices)
    batches = d2l.load_array(pictures(40, 10), 8)
    d2l.train_ch13(net, batches, batches, gluon.loss.SoftmaxCELoss(), trainer_of(net), 1, devices)
    return [copy for parameter in net.collect_params().values() for copy in parameter.list_data()]


@job
def click_through(folder):
    with open(f"{folder}/clicks", "w") as file:
        file.writelines(f"{row % 2}\t{row % 2}\t0\t{row}\n" for row in range(40))
    data = d2l.CTRDataset(f"{folder}/clicks", num_feat=3)
    data.feat_mapper[1] = {"0": 0, "1": 1}  # their order in a set differs between processes
    net = nn.Sequential()
    net.add(nn.Embedding(int(sum(data.field_dims)), 4), nn.Dense(1))
    net.initialize()
    batches = gluon.data.DataLoader(data, 8, shuffle=True)
    d2l.train_ch13(net, batches, batches, gluon.loss.SigmoidBCELoss(), trainer_of(net), 2, [CPU])
    return weights(net)


@job
def adversarial(folder):
    maker, judge, loss = nn.Dense(2), nn.Dense(1), gluon.loss.SigmoidBCELoss()
    maker.initialize()
    judge.initialize()
    trainers = trainer_of(judge, "adam", 0.01), trainer_of(maker, "adam", 0.01)
    for _ in range(4):
        noise = normal(8, 2)
        judged = d2l.update_D(normal(8, 2) + 2, noise, judge, maker, loss, trainers[0])
        made = d2l.update_G(noise, judge, maker, loss, trainers[1])
    return [*weights(maker), judged, made]
