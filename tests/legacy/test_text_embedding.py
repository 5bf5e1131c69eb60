"""`contrib.text.embedding`. The vectors of the first two tests are those that MXNet 1.9.1 gives."""

import collections
import pickle

import pytest

import hybrid as mx
from hybrid.contrib.text import embedding, vocab

TEXT = "3 2\na 1 2 \nB 3 4\nc 5 6\n"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "vectors.txt").write_text(TEXT)
    return tmp_path / "vectors.txt"


def rows(array):
    return array.asnumpy().tolist()


def test_a_file_gives_its_tokens_and_their_first_vectors(path):
    path.write_text(TEXT + "a 9 9\n<unk> 7 8\n")
    with pytest.warns(UserWarning, match="repeats a token on 1"):
        words = embedding.CustomEmbedding(path)
    assert (words.idx_to_token, words.vec_len) == (["<unk>", "a", "B", "c"], 2)
    assert rows(words.idx_to_vec) == [[7, 8], [1, 2], [3, 4], [5, 6]]
    assert rows(words.get_vecs_by_tokens("A")) == [7, 8]
    assert rows(words.get_vecs_by_tokens(["A", "B"], lower_case_backup=True)) == [[1, 2], [3, 4]]


def test_a_vocabulary_picks_the_tokens_and_embeddings_join(path):
    wanted = vocab.Vocabulary(collections.Counter("aacz"), unknown_token="?", reserved_tokens=["<pad>"])
    words = embedding.CustomEmbedding(path, vocabulary=wanted, init_unknown_vec=mx.nd.ones)
    assert (words.idx_to_token, words.unknown_token, words.reserved_tokens) == (wanted.idx_to_token, "?", ["<pad>"])
    both = pickle.loads(pickle.dumps(embedding.CompositeEmbedding(wanted, [embedding.CustomEmbedding(path), words])))
    assert rows(both.idx_to_vec) == [[0, 0, 1, 1], [0, 0, 1, 1], [1, 2, 1, 2], [5, 6, 5, 6], [0, 0, 1, 1]]


def test_reserved_tokens_do_not_shift_the_vectors(path):
    words = embedding.CustomEmbedding(path, reserved_tokens=["<pad>", "c"])
    assert rows(words.get_vecs_by_tokens(["<pad>", "c", "a"])) == [[0, 0], [5, 6], [1, 2]]


def test_updates_are_checked_before_they_change_anything(path):
    words = embedding.CustomEmbedding(path)
    words.update_token_vectors("a", mx.nd.array([0, 1]))
    words.update_token_vectors(["c", "<unk>"], mx.nd.array([[2, 3], [4, 5]]))
    with pytest.raises(ValueError, match="'z' is unknown"):
        words.update_token_vectors(["B", "z"], mx.nd.ones((2, 2)))
    with pytest.raises(ValueError, match=r"shape \(1, 2\)"):
        words.update_token_vectors("B", mx.nd.ones(3))
    assert rows(words.idx_to_vec) == [[4, 5], [0, 1], [3, 4], [2, 3]]


def test_a_file_from_an_editor_reads_like_a_clean_one(path):
    expected = embedding.CustomEmbedding(path)
    path.write_bytes(("\ufeff" + TEXT + "\n").replace("\n", "\r\n").replace(" ", "\t").encode())
    found = embedding.CustomEmbedding(path, elem_delim="\t")
    assert (found.idx_to_token, rows(found.idx_to_vec)) == (expected.idx_to_token, rows(expected.idx_to_vec))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2\nb 3\n", "line 2 of .*vectors.txt has 1 numbers"),
        (b"a 1 x\n", "line 1 of .*vectors.txt is not a token and its numbers"),
        (b"a,1,2\n", "elem_delim"),
        (b"\n", "holds no word vectors"),
        (b"\xff 1 2\n", "vectors.txt is not text"),
    ],
)
def test_a_damaged_file_is_named(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        embedding.CustomEmbedding(path)


def test_published_vectors_come_from_their_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    (folder := tmp_path / "embeddings" / "glove").mkdir(parents=True)
    (folder / "glove.6B.50d.txt").write_text(TEXT)
    assert embedding.get_pretrained_file_names() == {"glove": ["glove.6B.50d.txt"], "fasttext": []}
    assert len(embedding.create("GloVe", pretrained_file_name="glove.6B.50d.txt")) == 4
    with pytest.raises(FileNotFoundError, match=r"fasttext/wiki\.simple\.vec is missing"):
        embedding.create("fasttext")


def test_vectors_are_numpy_arrays_in_that_mode(path):
    words = mx.util.use_np(lambda: embedding.CustomEmbedding(path))()
    words.update_token_vectors("a", mx.np.ones(2))
    assert isinstance(words.get_vecs_by_tokens("a"), mx.np.ndarray)
    assert rows(words.idx_to_vec[1]) == [1, 1]
