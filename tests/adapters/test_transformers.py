"""`xploss.transformers.patch` on tiny random models, each against its unpatched copy."""

import copy
import inspect
import pickle

import pytest

import xploss

pytestmark = pytest.mark.parity

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

CLASSES = 53
SIZES = {
    "vocab_size": CLASSES,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.5,  # logits large enough for a missed transform to show
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
HEADS = {
    "llama": {},
    "gpt2": {},  # tied weights, and dropout
    "phi": {},  # a bias
    "gemma2": {"head_dim": 8, "final_logit_softcapping": 1.5},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 4.0},
    "mixtral": {"output_router_logits": True, "router_aux_loss_coef": 0.5, "num_local_experts": 3},
}


def build(kind="llama", auto="AutoModelForCausalLM", **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | HEADS.get(kind, {}) | options)
    model = getattr(transformers, auto).from_config(config)
    if (bias := getattr(model.get_output_embeddings(), "bias", None)) is not None:
        torch.nn.init.normal_(bias)
    return model.train()


def pair(kind="llama", **options):
    plain = build(kind)
    return plain, xploss.transformers.patch(copy.deepcopy(plain), **options)


def batch(rows=3):
    """Each row ignores a different number of tokens."""
    tokens = torch.randint(3, CLASSES, (rows, 9), generator=torch.Generator().manual_seed(1))
    prompt = torch.arange(9) <= torch.arange(rows)[:, None]
    return {"input_ids": tokens, "labels": tokens.masked_fill(prompt, -100)}


def step(model, **inputs):
    torch.manual_seed(2)
    model.zero_grad()
    output = model(**batch() | inputs)
    output.loss.backward()
    return output, {name: p.grad for name, p in model.named_parameters()}


def assert_same_step(plain, patched, tolerance=1e-5, **inputs):
    (expected, slopes), (found, gradients) = step(plain, **inputs), step(patched, **inputs)
    assert found.logits is None
    assert list(found) == [key for key in expected if key != "logits"]
    torch.testing.assert_close(found.loss, expected.loss, rtol=tolerance, atol=0)
    torch.testing.assert_close(gradients, slopes, rtol=10 * tolerance, atol=tolerance)


def transformed(transform):
    """A model with a head of its own making."""

    class Custom(transformers.PhiForCausalLM):
        def forward(self, input_ids, labels=None):
            logits = transform(self, self.model(input_ids).last_hidden_state)
            loss = self.loss_function(logits, labels, CLASSES)
            return transformers.modeling_outputs.CausalLMOutput(loss, logits)

    model = build("phi")
    model.__class__ = Custom
    return model


@pytest.mark.parametrize("kind", HEADS)
def test_loss_and_gradients_are_the_models_own(kind):
    assert_same_step(*pair(kind))


def test_a_scale_and_a_cap_combine_with_a_bias():
    plain = transformed(lambda model, x: 3 * torch.tanh(model.lm_head(x).float() * 0.7) / 2)

    assert_same_step(plain, xploss.transformers.patch(copy.deepcopy(plain)))


@pytest.mark.parametrize(
    "inputs",
    [
        {"num_items_in_batch": 40},
        {"num_items_in_batch": torch.tensor(40)},
        {"shift_labels": batch()["labels"].flip(1)},
        {"ignore_index": 7, "labels": batch()["labels"].clamp(min=7)},
        {"logits_to_keep": 4, "labels": batch()["labels"][:, -4:]},
    ],
    ids=lambda inputs: next(iter(inputs)),
)
def test_the_keywords_of_the_loss_are_honoured(inputs):
    assert_same_step(*pair(), **inputs)


def test_a_model_may_shift_and_call_cross_entropy_itself():
    class Shifting(transformers.LlamaForCausalLM):
        def forward(self, input_ids, labels):
            logits = self.lm_head(self.model(input_ids).last_hidden_state)
            rows = logits[..., :-1, :].contiguous().view(-1, logits.size(-1))
            loss = torch.nn.CrossEntropyLoss()(rows, labels[:, 1:].flatten())
            return transformers.modeling_outputs.CausalLMOutput(loss, logits)

    plain = Shifting(build().config)

    assert_same_step(plain, xploss.transformers.patch(copy.deepcopy(plain)))


def test_autocast_keeps_float32_gradients():
    with torch.autocast("cpu", torch.bfloat16):
        assert_same_step(*pair("gpt2"), tolerance=1e-2)


@pytest.mark.filterwarnings("ignore:.gradient_checkpointing_enable. is deprecated")
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    plain, patched = pair("gpt2")
    for model in (plain, patched):
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})

    assert_same_step(plain, patched)


def test_the_patched_model_compiles_into_one_graph():
    plain, patched = pair("gemma2")
    patched.compile(backend="eager", fullgraph=True)

    assert_same_step(plain, patched, use_cache=False)


def test_a_frozen_head_gets_no_gradient():
    plain, patched = pair()
    for model in (plain, patched):
        model.lm_head.requires_grad_(False)

    assert_same_step(plain, patched)


def test_a_resized_vocabulary_is_followed():
    plain, patched = pair()
    for model in (plain, patched):
        torch.manual_seed(3)
        model.resize_token_embeddings(CLASSES + 7, mean_resizing=False)

    assert_same_step(plain, patched)


def test_nothing_as_large_as_the_logits_is_kept_for_backward():
    def largest(model):
        sizes = []
        hooks = (lambda x: sizes.append(x.numel()) or x, lambda x: x)
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            model(**batch(8))
        return max(sizes)

    plain, patched = pair()

    assert largest(patched) < 8 * 9 * CLASSES == largest(plain)


def test_a_batch_with_every_label_ignored_gives_zero():
    output, gradients = step(pair()[1], labels=torch.full((3, 9), -100))

    assert output.loss == 0
    assert not any(gradient.any() for gradient in gradients.values())


def test_positional_labels_and_tuples_keep_their_places():
    plain, patched = pair()
    given = batch()
    names = list(inspect.signature(plain.forward).parameters)
    arguments = [given.get(name) for name in names[: names.index("labels") + 1]]
    expected, found = (model(*arguments, return_dict=False) for model in (plain, patched))

    assert len(found) == len(expected)
    assert found[1] is None
    torch.testing.assert_close(found[0], expected[0])


def test_evaluation_generation_and_calls_without_labels_are_unchanged():
    plain, patched = pair("gemma2")
    tokens = batch()["input_ids"]
    step(patched)

    assert torch.equal(patched(tokens).logits, plain(tokens).logits)
    plain.eval(), patched.eval()
    assert torch.equal(patched(**batch()).logits, plain(**batch()).logits)
    assert torch.equal(*(model.generate(tokens, max_new_tokens=4) for model in (plain, patched)))


def test_patching_again_only_replaces_the_options(monkeypatch):
    plain, patched = pair()
    forward, budgets, loss = patched.forward, [], xploss.linear_cross_entropy

    def spy(*args, **kwargs):
        budgets.append(kwargs["memory_budget"])
        return loss(*args, **kwargs)

    monkeypatch.setattr(xploss, "linear_cross_entropy", spy)

    assert xploss.transformers.patch(patched, eval_logits=False, memory_budget=2**20) is patched
    assert patched.forward is forward
    assert_same_step(plain.eval(), patched.eval())
    assert budgets == [2**20]


def test_patching_leaves_modes_and_random_state_alone():
    model = build("gpt2")
    model.transformer.drop.eval()
    modes, state = [module.training for module in model.modules()], torch.get_rng_state()
    xploss.transformers.patch(model)

    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "clone",
    [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))],
    ids=["copy", "pickle"],
)
def test_a_copy_is_patched_and_uses_its_own_weights(clone):
    plain, patched = pair("gpt2")
    twin = clone(patched)
    torch.nn.init.zeros_(patched.lm_head.weight)

    assert_same_step(plain, twin)


def test_a_data_parallel_replica_runs_itself():
    plain, patched = pair()
    replica = patched._replicate_for_data_parallel()
    replica.lm_head = plain.lm_head = torch.nn.Linear(16, CLASSES)
    output = replica(**batch())

    assert output.logits is None
    torch.testing.assert_close(output.loss, plain(**batch()).loss)


def test_a_saved_model_is_an_ordinary_one(tmp_path):
    plain, patched = pair("gpt2")
    patched.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)

    assert list(patched.state_dict()) == list(plain.state_dict())
    assert loaded.config.architectures == ["GPT2LMHeadModel"]
    torch.testing.assert_close(loaded.state_dict(), plain.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 2e-2)])
def test_trainer_accumulates_uneven_batches_and_evaluates(tmp_path, bf16, tolerance):
    pytest.importorskip("accelerate")
    rows = [
        {"input_ids": tokens, "labels": labels, "unused": "a column that Trainer must drop"}
        for tokens, labels in zip(*batch(8).values(), strict=True)
    ]
    arguments = transformers.TrainingArguments(
        tmp_path,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        max_steps=3,
        optim="sgd",
        learning_rate=0.1,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=True,
        bf16=bf16,
    )

    def train(model):
        def metrics(found):
            return {"spread": found.predictions.std()}

        trainer = transformers.Trainer(
            model, arguments, train_dataset=rows, compute_metrics=metrics
        )
        trainer.train()
        curve = [log[key] for log in trainer.state.log_history[:3] for key in ("loss", "grad_norm")]
        return [*curve, trainer.evaluate(rows)["eval_spread"]]

    plain = build(initializer_range=0.1)  # larger weights amplify rounding from step to step
    patched = xploss.transformers.patch(copy.deepcopy(plain))

    assert inspect.signature(patched.forward) == inspect.signature(plain.forward)
    assert train(patched) == pytest.approx(train(plain), rel=tolerance)
    assert xploss.transformers.patch(patched).train()(**batch()).logits is None


@pytest.mark.parametrize(
    ("transform", "named"),
    [
        (lambda model, x: torch.sigmoid(model.lm_head(x)), "sigmoid"),
        (lambda model, x: model.lm_head(x).clamp(max=1e4), r"\.clamp"),
        (lambda model, x: model.lm_head(x) + torch.zeros(CLASSES), "__add__"),
        (lambda model, x: model.lm_head(x) * torch.ones(()), "multiplication by a Tensor"),
        (lambda model, x: model.lm_head(x).tanh().tanh(), "a second tanh"),
        (lambda model, x: model.lm_head(x)[..., :CLASSES], "a slice of the classes"),
        (lambda model, x: torch.cat([model.lm_head(x)]), "cat"),
        (lambda model, x: x @ model.lm_head.weight.T, "without calling its head"),
    ],
)
def test_an_unknown_transform_is_refused_by_name(transform, named):
    model = transformed(transform)
    with pytest.raises(ValueError, match=f"transformers.patch: model is a Custom .*{named}"):
        xploss.transformers.patch(model)

    assert model.training
    assert model(**batch()).logits.shape == (3, 9, CLASSES)


def test_a_transform_that_only_training_applies_is_refused_at_the_first_step():
    def dropped(model, x):
        return torch.nn.functional.dropout(model.lm_head(x)) if model.training else model.lm_head(x)

    model = xploss.transformers.patch(transformed(dropped))
    with pytest.raises(ValueError, match="applies dropout to its logits"):
        step(model)


def test_an_auxiliary_loss_on_the_logits_is_refused():
    model = build("bamba", z_loss_coefficient=0.1, mamba_n_heads=2, attn_layer_indices=[0])
    with pytest.raises(ValueError, match=r"BambaForCausalLM that applies \.logsumexp"):
        xploss.transformers.patch(model)


class Adapted(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def quantise(model):
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.char(), requires_grad=False)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda model: model.set_output_embeddings(Adapted(16, CLASSES)), "Adapted"),
        (lambda model: model.lm_head.register_forward_hook(lambda *_: None), "a hook"),
        (lambda model: setattr(model.lm_head, "forward", torch.relu), "a replaced forward"),
        (quantise, "torch.int8"),
        (lambda model: setattr(model, "loss_function", max), "loss is max"),
    ],
)
def test_a_changed_head_is_refused_before_and_after_patching(change, named):
    plain, patched = pair()
    change(plain), change(patched)

    with pytest.raises(ValueError, match=f"LlamaForCausalLM .*{named}"):
        xploss.transformers.patch(plain)
    with pytest.raises(ValueError, match=f"LlamaForCausalLM .*{named}"):
        step(patched)


@pytest.mark.parametrize(
    ("kind", "auto", "named"),
    [
        ("bert", "AutoModelForMaskedLM", "ForMaskedLMLoss"),
        ("t5", "AutoModelForSeq2SeqLM", "an encoder and a decoder"),
        ("llama", "AutoModelForSequenceClassification", "no language-model head"),
    ],
)
def test_a_model_that_is_not_causal_is_refused(kind, auto, named):
    with pytest.raises(ValueError, match=f"{named}.*Pass a causal language model"):
        xploss.transformers.patch(build(kind, auto))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="model is a Linear, not a PreTrainedModel"):
        xploss.transformers.patch(torch.nn.Linear(2, 2))
    with pytest.raises(TypeError, match="eval_logits is 'no'"):
        xploss.transformers.patch(build(), eval_logits="no")
    with pytest.raises(ValueError, match="memory_budget is '1GB'"):
        xploss.transformers.patch(build(), memory_budget="1GB")
