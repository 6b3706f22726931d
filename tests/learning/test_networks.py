import numpy as np
import pytest
from numpy.testing import assert_allclose

import tocsin
from tests.learning.examples import examples_of, rings
from tests.learning.tables import connections
from tocsin.learning.stages import networks

torch = pytest.importorskip("torch")
training_loop = pytest.importorskip("tocsin.learning.deep.training_loop")
modules = pytest.importorskip("tocsin.learning.deep.modules")


@pytest.mark.parametrize(
    ("name", "arguments", "shape"),
    [
        ("Layers", ((7, 5, 3), "relu", 0.5), (9, 7)),
        ("Layers", ((7, 5), "sigmoid"), (9, 7)),
        ("ConvolutionBody", (7, 4, 3, 5), (9, 7)),
        ("ConvolutionBody", (8, 4, 3, 5), (9, 8)),
        ("RecurrentCell", ("lstm", 7, 5, 0.5), (9, 7)),
        ("RecurrentCell", ("lstm", 7, 5, 0.5), (9, 4, 7)),
        ("RecurrentCell", ("rnn", 7, 5, 0.5), (9, 4, 7)),
    ],
)
def test_an_exported_network_computes_what_pytorch_does(name, arguments, shape):
    with training_loop.seeded(0):
        body = getattr(modules, name)(*arguments).eval()
    rows = np.random.default_rng(0).normal(size=shape)
    if len(shape) == 3:
        rows[::2, :2] = np.nan
    expected = body(torch.tensor(rows, dtype=torch.float32)).detach().numpy()
    assert_allclose(body.export().apply(rows), expected, atol=1e-5)


@pytest.mark.parametrize("cell", ["lstm", "rnn"])
def test_a_recurrent_network_learns_from_the_order_of_steps(cell):
    sequences = np.random.default_rng(0).normal(size=(900, 3, 2))
    fell = sequences[:, 0, 0] > sequences[:, 2, 0]
    step = networks.RecurrentNetwork(cell, units=16)(examples_of(sequences[:600], fell[:600]))
    later = sequences[600:]
    assert np.mean((step.apply(later)[:, 0] > 0) == fell[600:]) > 0.9
    padded = np.concatenate([np.full((300, 2, 2), np.nan), later], axis=1)
    assert_allclose(step.apply(padded), step.apply(later))


def test_the_sparse_encoders_units_are_seldom_active():
    examples = rings(8000, columns=8)
    with training_loop.seeded(0):
        (encoder,) = networks.sparse_encoder(examples)
    assert encoder.apply(examples.matrix).mean() < 0.25


def test_training_leaves_pytorchs_own_state_alone():
    before = torch.get_rng_state(), torch.get_num_threads()
    networks.Perceptron((4,), epochs=1)(rings())
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


def test_a_network_keeps_its_losses_for_each_epoch(tmp_path):
    tocsin.train(connections(), method="mlp(epochs=4)").save(tmp_path / "model")
    losses = tocsin.load(tmp_path / "model").classifier.losses
    assert losses.shape == (4, 2)
    assert (np.diff(losses, axis=0) < 0).all()
    found = tocsin.compare(connections(), "mlp(epochs=4)", seeds=1)
    assert len(found.to_dict()["mlp(epochs=4)"]["runs"][0]["losses"]["validation"]) == 4
    found.write_figure(tmp_path / "loss.svg", "loss")
    assert b">validation<" in (tmp_path / "loss.svg").read_bytes()


@pytest.mark.parametrize(("has_gpu", "device"), [(True, "cuda"), (False, "cpu")])
def test_a_gpu_is_chosen_where_there_is_one(has_gpu, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    assert training_loop.training_device().type == device


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
@pytest.mark.parametrize("method", ["mlp", "lstm", "cnn", "sparse-autoencoder", "autoencoder"])
def test_networks_train_on_the_gpu(method):
    torch.cuda.reset_peak_memory_stats()
    model = tocsin.train(connections(), method=method)
    assert torch.cuda.max_memory_allocated() > 0
    assert model.classifier.recall > 0.9
