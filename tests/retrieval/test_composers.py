"""The composers against plain torch models and autograd."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from speechrepro.core.errors import InputError
from speechrepro.retrieval.composers import build_composer
from speechrepro.retrieval.composers.torch_module import TorchComposer
from speechrepro.retrieval.composers.training import Hyperparameters, Trainer, loss_and_gradient
from speechrepro.retrieval.ranking import product

MODELS = [("log_linear", 16), *((model, width) for model in ("deepsets", "deepsets_r") for width in (5, 16, 40, 64))]


class Plain(nn.Module):
    def __init__(self, model, attributes, width, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.model = model
        if model == "log_linear":
            self.raw_weight = nn.Parameter(torch.ones(attributes).expm1().log())
        else:
            inputs = 2 + attributes + 2 * (model == "deepsets_r")
            self.phi = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
            self.rho = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, queries, number):
        rows, size = queries.rows[number], queries.sizes[number]
        total = 0
        for attribute in np.flatnonzero(rows):
            p = torch.tensor(queries.conditions.probability[rows[attribute], :size, None])
            if self.model == "log_linear":
                total = total + nn.functional.softplus(self.raw_weight[attribute]) * p.clamp(min=1e-7).log()
                continue
            constant = [1.0, *np.eye(len(rows))[attribute]]
            if self.model == "deepsets_r":
                constant += list(np.eye(2)[queries.conditions.channel[rows[attribute]]])
            total = total + self.phi(torch.hstack([p, torch.tensor(constant, dtype=p.dtype).expand(size, -1)]))
        return (total if self.model == "log_linear" else self.rho(total))[:, 0]

    def loss(self, queries, numbers):
        scored = [(self(queries, n), queries.positives()[n, : queries.sizes[n]]) for n in numbers]
        return sum(scores.logsumexp(0) - scores[positive].mean() for scores, positive in scored) / len(numbers)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).numpy()


@pytest.mark.parametrize("seed", [0, 2026090411, 2**40 + 3])
@pytest.mark.parametrize("model", ["log_linear", "deepsets", "deepsets_r"])
def test_starts_where_torch_does(model, seed):
    ours, plain = build_composer(model, 3, 16, seed), Plain(model, 3, 16, seed)
    assert list(ours.weights) == list(plain.state_dict())
    np.testing.assert_allclose(ours.parameters, flat(plain.parameters()), rtol=0, atol=1e-7)


@pytest.mark.parametrize("spread", [0.0, 0.4])
@pytest.mark.parametrize(("model", "width"), MODELS)
def test_scores_and_gradients_agree_with_autograd(model, width, spread, random_queries):
    queries, ours, plain = random_queries(), build_composer(model, 4, width, 1), Plain(model, 4, width, 1)
    ours.parameters += spread * np.random.default_rng(width).normal(size=len(ours.parameters)).astype(np.float32)
    plain.load_state_dict({name: torch.tensor(array) for name, array in ours.weights.items()})
    scores, backward = ours.forward(queries)
    for number, size in enumerate(queries.sizes):
        expected = plain(queries, number).detach().numpy()
        np.testing.assert_allclose(scores[number, :size], expected, atol=1e-5 * max(1, np.abs(expected).max()))
        assert np.isneginf(scores[number, size:]).all()
    loss, by_score = loss_and_gradient(scores, queries.positives())
    expected_loss = plain.loss(queries, range(len(queries)))
    expected_loss.backward()
    gradient = flat(parameter.grad for parameter in plain.parameters())
    assert loss == pytest.approx(expected_loss.item(), rel=1e-5)
    np.testing.assert_allclose(backward(by_score), gradient, atol=1e-7 + 2e-5 * np.abs(gradient).max())


def test_a_unit_that_ignores_p_is_handled(random_queries):
    queries, ours, plain = random_queries(), build_composer("deepsets", 4, 16, 1), Plain("deepsets", 4, 16, 1)
    ours.weights["phi.0.weight"][:8, 0] = 0
    ours.weights["phi.0.weight"][:4] = ours.weights["phi.0.bias"][:4] = 0
    plain.load_state_dict({name: torch.tensor(array) for name, array in ours.weights.items()})
    np.testing.assert_allclose(ours.forward(queries)[0][0, : queries.sizes[0]], plain(queries, 0).detach(), atol=1e-6)


@pytest.mark.parametrize(("model", "updates"), [("log_linear", 70), ("deepsets", 1), ("deepsets_r", 1)])
def test_updates_follow_torch_adamw_and_the_sampler(model, updates, random_queries):
    queries = random_queries()
    trainer, plain = Trainer(Hyperparameters(model, 16, 0.003, 0.1, 5), queries), Plain(model, 4, 16, 5)
    optimizer = torch.optim.AdamW(plain.parameters(), lr=0.003, weight_decay=0.1)
    generator = np.random.default_rng(5)
    stream = np.concatenate([generator.permutation(len(queries)) for _ in range(updates)])
    losses, steady = [], True
    for step in range(updates):
        trainer.update()
        optimizer.zero_grad()
        loss = plain.loss(queries, stream[4 * step : 4 * step + 4])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        # Adam turns the rounding noise of a zero gradient into a full step.
        steady &= np.abs(flat(parameter.grad for parameter in plain.parameters())) > 1e-6
    np.testing.assert_allclose(trainer.losses, losses, atol=1e-4)
    assert steady.mean() > 0.1
    np.testing.assert_allclose(trainer.composer.parameters[steady], flat(plain.parameters())[steady], atol=1e-4)


def test_log_linear_starts_as_product(random_queries):
    queries = random_queries()
    np.testing.assert_allclose(build_composer("log_linear", 4, 16, 0).forward(queries)[0], product(queries), rtol=1e-6)


class BatchedDeepSetsR(nn.Module):
    """What a user would write."""

    def __init__(self, attributes, width):
        super().__init__()
        self.phi = nn.Sequential(nn.Linear(4 + attributes, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.rho = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, probability, mask, state):
        which = torch.eye(mask.shape[1]).expand(len(mask), -1, -1)
        elements = torch.cat([torch.stack([probability, mask], -1), which, torch.stack([1 - state, state], -1)], -1)
        return self.rho((self.phi(elements) * mask[..., None]).sum(1))[:, 0]


def test_a_torch_module_gets_the_scores_and_gradients_of_autograd(random_queries):
    queries, ours, plain = random_queries(), TorchComposer(BatchedDeepSetsR, 4, 16, 1), Plain("deepsets_r", 4, 16, 1)
    assert list(ours.weights) == list(plain.state_dict())
    np.testing.assert_array_equal(ours.parameters, flat(plain.parameters()))
    ours.parameters += 0.4 * np.random.default_rng(0).normal(size=len(ours.parameters)).astype(np.float32)
    plain.load_state_dict({name: torch.tensor(array) for name, array in ours.weights.items()})
    scores, backward = ours.forward(queries)
    for number, size in enumerate(queries.sizes):
        np.testing.assert_allclose(scores[number, :size], plain(queries, number).detach(), atol=1e-4)
        assert np.isneginf(scores[number, size:]).all()
    plain.loss(queries, range(len(queries))).backward()
    gradient = flat(parameter.grad for parameter in plain.parameters())
    found = backward(loss_and_gradient(scores, queries.positives())[1])
    np.testing.assert_allclose(found, gradient, atol=2e-5 * np.abs(gradient).max())


def test_a_torch_module_with_dropout_and_an_unused_layer_is_repeatable(random_queries):
    class Noisy(BatchedDeepSetsR):
        def __init__(self, attributes, width):
            super().__init__(attributes, width)
            self.unused = nn.Linear(1, 1)
            self.phi.append(nn.Dropout())

    queries, composer = random_queries(), TorchComposer(Noisy, 4, 8, 1)
    scores, backward = composer.forward(queries)
    np.testing.assert_array_equal(composer.forward(queries)[0], scores)
    assert backward(loss_and_gradient(scores, queries.positives())[1])[-2:].tolist() == [0, 0]


def test_a_torch_module_that_gives_the_wrong_shape_is_told_so(random_queries):
    class Column(BatchedDeepSetsR):
        def forward(self, *inputs):
            return super().forward(*inputs)[:, None]

    with pytest.raises(InputError, match="Column must return one score for each of"):
        TorchComposer(Column, 4, 8, 1).forward(random_queries())


def test_the_papers_composers_and_their_stages_load_no_torch():
    script = """
import sys
from speechrepro.retrieval import composers, experiments, tables
for name in ("log_linear", "deepsets", "deepsets_r"):
    composers.build_composer(name, 3, 16, 0)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
