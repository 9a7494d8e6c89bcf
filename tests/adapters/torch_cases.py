"""Seeded random calls of every loss in ``torch.nn.functional``, and how to compare two results."""

import math
import random
import zlib

import torch
from torch.testing import assert_close

TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.bfloat16: 2e-2, torch.float16: 3e-3}


class Draw(random.Random):
    """Tensors of one dtype. Those from `real` and `unit` ask for a gradient."""

    def __init__(self, name, seed, dtype):
        super().__init__(zlib.crc32(f"{name} {seed}".encode()))
        self.dtype, self.generator = dtype, torch.Generator().manual_seed(self.getrandbits(32))

    def shape(self, low=0, high=4):
        return tuple(self.randint(1, 5) for _ in range(self.randint(low, high)))

    def thinned(self, shape, keep_rank=False):
        """A shape that broadcasts to `shape`."""
        start = 0 if keep_rank else self.randint(0, len(shape))
        return tuple(self.choice((1, n, n)) for n in shape[start:])

    def mostly(self, shape, keep_rank=False):
        return self.choice((shape, shape, self.thinned(shape, keep_rank)))

    def fixed(self, shape, low=0.25, high=2.0):
        x = torch.rand(shape, generator=self.generator, dtype=torch.float64)
        return (low + (high - low) * x).to(self.dtype)

    def real(self, shape, low=-3.0, high=3.0):
        return self.fixed(shape, low, high).requires_grad_()

    def unit(self, shape):
        return self.real(shape, 0.02, 0.98)

    def labels(self, shape, high, low=0):
        return torch.randint(low, high, shape, generator=self.generator)

    def signs(self, shape):
        return (2 * self.labels(shape, 2) - 1).to(self.choice((self.dtype, torch.int64)))

    def options(self, **choices):
        """Each option is left out, or takes one of its choices."""
        choices = {"reduction": ("mean", "sum", "none")} | choices
        return {key: self.choice(some) for key, some in choices.items() if self.random() < 0.7}


def regression(d, weighted=False, **choices):
    shape = d.shape()
    target = d.real(d.mostly(shape))
    weight = {"weight": [d.fixed(shape)]} if weighted else {}
    return (d.real(shape), target), d.options(**weight, **choices)


def poisson(d):
    shape = d.shape()
    options = d.options(log_input=(True, False), full=(True, False), eps=(1e-8, 0.1))
    return (d.real(shape, 0.1), d.labels(d.mostly(shape), 6).to(d.dtype)), options


def gaussian(d):
    shape = d.shape(1)
    var = d.choice([0.7, *(d.real(s, 0.1) for s in (shape, shape[:-1], (*shape[:-1], 1)))])
    options = d.options(full=(True, False), eps=(1e-6, 1.0))
    return (d.real(shape), d.real(d.mostly(shape)), var), options


def class_target(d, shape, soft):
    """A target for logits of `shape`, and the options that go with it."""
    axis = min(1, len(shape) - 1)
    options = d.options(weight=[d.fixed((shape[axis],))])
    if soft and d.random() < 0.4:
        return d.unit(shape), options
    labels = d.labels(shape[:axis] + shape[axis + 1 :], shape[axis])
    ignored = d.choice((-100, 255))
    labels.view(-1)[1::3] = ignored
    return labels, options | ({} if ignored == -100 else {"ignore_index": ignored})


def cross_entropy(d, soft=True):
    shape = d.shape(1, 5)
    target, options = class_target(d, shape, soft)
    if soft and d.random() < 0.5:
        options["label_smoothing"] = 0.125
    return (d.real(shape), target), options


def linear(d):
    rows = d.choice(((), d.shape(1, 1), d.shape(1, 1)))
    outputs, features = d.shape(1, 2 if rows else 1), d.randint(1, 4)
    target, options = class_target(d, rows + outputs, soft=True)
    options |= d.options(linear_bias=[d.real(outputs)], label_smoothing=[0.125])
    return (d.real((*rows, features), -1, 1), d.real((*outputs, features), -1, 1), target), options


def kl(d):
    shape = d.shape()
    options = d.options(reduction=("mean", "batchmean", "sum", "none"), log_target=(True, False))
    return (d.real(shape, -3, 0), d.unit(d.mostly(shape))), options


def binary(d, logits=True, low=0, **more):
    shape = d.shape(low)
    options = d.options(**{key: [d.fixed(d.thinned(shape))] for key in ("weight", *more)})
    return (d.real(shape) if logits else d.unit(shape), d.unit(shape)), options


def signed(d, floats=False, **choices):
    shape = d.shape()
    signs = d.signs(d.mostly(shape))
    return (d.real(shape), signs.to(d.dtype) if floats else signs), d.options(**choices)


def ranking(d):
    shape = d.shape()
    order = d.labels(d.mostly(shape, True), 2, -1).to(d.dtype)
    return (d.real(shape), d.real(d.mostly(shape, True)), order), d.options(margin=(0, 0.5))


def cosine(d):
    shape = (*d.shape(0, 1), d.randint(2, 5))
    other = (*d.mostly(shape[:-1], True), shape[-1])
    signs = d.signs(d.mostly(shape[:-1], True))
    return (d.real(shape), d.real(other), signs), d.options(margin=(-0.25, 0.5))


def multi_margin(d):
    shape = d.shape(1, 2)
    options = d.options(p=(1, 2), margin=(0.5, 2.0), weight=[d.fixed(shape[-1:])])
    return (d.real(shape), d.labels(shape[:-1] or d.choice(((), (1,))), shape[-1])), options


def multilabel_margin(d):
    shape = d.shape(1, 2)
    listed = d.real(shape).argsort(-1)
    return (d.real(shape), listed.masked_fill(d.labels(shape, 3) == 0, -1)), d.options()


def triplet(d, **choices):
    shape = (*d.shape(0, 2), d.randint(2, 5))
    vectors = d.real(shape), d.real(shape), d.real((*d.mostly(shape[:-1], True), shape[-1]))
    return vectors, d.options(margin=(0.5, 2.0), swap=(True, False), **choices)


def squared_distance(a, b):
    return (a - b).square().sum(-1)


def ctc(d):
    frames, batch, classes, blank = d.randint(7, 9), d.randint(1, 3), 4, d.choice((0, 3))
    log_probs = d.real((frames, batch, classes)).log_softmax(-1).detach().requires_grad_()
    lengths, counts = d.labels((batch,), frames + 1, 6), d.labels((batch,), 4, 1)
    targets = d.labels((batch, 3), 3) + (blank == 0)
    options = d.options(zero_infinity=(True, False)) | {"blank": blank}
    if options.get("zero_infinity"):
        lengths[0] = counts[0] - 1 or 1
    form = d.choice(("padded", "joined", "tuples", "single"))
    if form == "joined":
        targets = torch.cat([row[:n] for row, n in zip(targets, counts, strict=True)])
    elif form == "tuples":
        lengths, counts = tuple(lengths.tolist()), tuple(counts.tolist())
    elif form == "single":
        log_probs, targets = log_probs[:, 0].detach().requires_grad_(), targets[0, : counts[0]]
        lengths, counts = lengths[0], counts[0]
    return (log_probs, targets, lengths, counts), options


DISTANCES = None, squared_distance, torch.nn.PairwiseDistance(3, 0.1)
CASES = {
    "l1_loss": ("L1Loss", lambda d: regression(d, weighted=True)),
    "mse_loss": ("MSELoss", lambda d: regression(d, weighted=True)),
    "huber_loss": ("HuberLoss", lambda d: regression(d, weighted=True, delta=(0.5, 2))),
    "smooth_l1_loss": ("SmoothL1Loss", lambda d: regression(d, beta=(0.0, 2.0))),
    "poisson_nll_loss": ("PoissonNLLLoss", poisson),
    "gaussian_nll_loss": ("GaussianNLLLoss", gaussian),
    "cross_entropy": ("CrossEntropyLoss", cross_entropy),
    "nll_loss": ("NLLLoss", lambda d: cross_entropy(d, soft=False)),
    "linear_cross_entropy": ("LinearCrossEntropyLoss", linear),
    "kl_div": ("KLDivLoss", kl),
    "binary_cross_entropy": ("BCELoss", lambda d: binary(d, logits=False)),
    "binary_cross_entropy_with_logits": ("BCEWithLogitsLoss", lambda d: binary(d, pos_weight=1)),
    "multilabel_soft_margin_loss": ("MultiLabelSoftMarginLoss", lambda d: binary(d, low=1)),
    "soft_margin_loss": ("SoftMarginLoss", lambda d: signed(d, floats=True)),
    "hinge_embedding_loss": ("HingeEmbeddingLoss", lambda d: signed(d, margin=(0.5, 2.0))),
    "margin_ranking_loss": ("MarginRankingLoss", ranking),
    "cosine_embedding_loss": ("CosineEmbeddingLoss", cosine),
    "multi_margin_loss": ("MultiMarginLoss", multi_margin),
    "multilabel_margin_loss": ("MultiLabelMarginLoss", multilabel_margin),
    "triplet_margin_loss": (
        "TripletMarginLoss",
        lambda d: triplet(d, p=(1, 2.0, 3, math.inf), eps=(1e-6, 0.1)),
    ),
    "triplet_margin_with_distance_loss": (
        "TripletMarginWithDistanceLoss",
        lambda d: triplet(d, distance_function=DISTANCES),
    ),
    "ctc_loss": ("CTCLoss", ctc),
}
"""Each function's module, and what draws its arguments."""


def drawn(name, seed, dtype=torch.float64):
    return CASES[name][1](Draw(name, seed, dtype))


def outcome(function, args, options):
    """The value, and the gradients of a fixed mix of its elements."""
    inputs = [x for x in (*args, *options.values()) if getattr(x, "requires_grad", False)]
    if isinstance(function, torch.nn.Module):
        inputs += function.parameters()
    value = function(*args, **options)
    mix = (0.5 + 0.25 * (torch.arange(value.numel()) % 5)).reshape(value.shape).to(value.dtype)
    return value, *torch.autograd.grad(value, inputs, mix)


def assert_same(found, expected, note=""):
    for a, b in zip(found, expected, strict=True):
        tolerance = TOLERANCES[a.dtype]
        assert_close(a, b, rtol=tolerance, atol=tolerance, msg=lambda text: f"{text}\n{note}")
