"""The forward method of a patched model."""

import inspect
from types import MethodType
from typing import Any

import torch

import xploss
from xploss.transformers._head import Refusal, head_of, refusal
from xploss.transformers._logits import Logits


class Forward:
    """Runs the model's own forward, during which the head returns `Logits`.

    It is an object, not a closure, so that a copied or unpickled model gets its own.
    """

    def __init__(self, model: Any, eval_logits: bool, memory_budget: int | None) -> None:
        self.model, self.eval_logits, self.memory_budget = model, eval_logits, memory_budget
        self.replaced = model.__dict__.get("forward")
        names = list(inspect.signature(model.forward).parameters)
        self.labels_at = names.index("labels") if "labels" in names else None

    @classmethod
    def of(cls, model: Any) -> "Forward | None":
        """The patch on `model`, which accelerate may have wrapped since."""
        found = inspect.unwrap(model.forward, stop=lambda forward: isinstance(forward, cls))
        return found if isinstance(found, cls) else None

    @property
    def __wrapped__(self) -> Any:
        """The forward before the patch. `Trainer` and `generate` read its signature."""
        return self.replaced or MethodType(type(self.model).forward, self.model)

    def install(self) -> None:
        self.model.forward = self
        self.model._replicate_for_data_parallel = self.replicate

    def replicate(self) -> Any:
        """`DataParallel` copies attributes, and a replica must not run the original model."""
        replica = type(self.model)._replicate_for_data_parallel(self.model)
        del replica.forward
        Forward(replica, self.eval_logits, self.memory_budget).install()
        return replica

    def probe(self) -> None:
        """Refuses now what the first training step would. Leaves no trace on the model."""
        head = head_of(self.model)
        if self.labels_at is None:
            raise refusal(self.model, "whose forward takes no labels")
        tokens = torch.ones((1, 2), dtype=torch.long, device=head.weight.device)
        modes = [(module, module.training) for module in self.model.modules()]
        try:
            for module, _ in modes:
                module.training = False
            # Some models draw a number for layer drop even in evaluation mode.
            with torch.no_grad(), torch.random.fork_rng(devices=[]), xploss.engine("portable"):
                self._without_logits(input_ids=tokens, labels=tokens)
        except Refusal:
            raise
        except Exception:
            # A model may be unable to run yet, as with flash attention before the move to a
            # GPU. Nothing is taken on trust: each real call makes the same checks.
            pass
        finally:
            for module, training in modes:
                module.training = training

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        at = self.labels_at
        labels = args[at] if at is not None and at < len(args) else kwargs.get("labels")
        if labels is None or (self.eval_logits and not self.model.training):
            return self._unpatched(*args, **kwargs)
        return self._without_logits(*args, **kwargs)

    def _unpatched(self, *args: Any, **kwargs: Any) -> Any:
        """Calls `__wrapped__` without binding a method, which torch.compile cannot trace."""
        if self.replaced is not None:
            return self.replaced(*args, **kwargs)
        return type(self.model).forward(self.model, *args, **kwargs)

    def _without_logits(self, *args: Any, **kwargs: Any) -> Any:
        head, made = head_of(self.model), []

        def defer(hidden: Any) -> Logits:
            made.append(Logits((self.model, head, self.memory_budget), hidden))
            return made[-1]

        head.__dict__["forward"] = defer
        try:
            output = self._unpatched(*args, **kwargs)
        finally:
            del head.__dict__["forward"]
        if not made:
            raise refusal(self.model, "that finds its logits without calling its head")
        if isinstance(output, tuple):
            return tuple(None if isinstance(item, Logits) else item for item in output)
        return type(output)(**{k: v for k, v in output.items() if not isinstance(v, Logits)})
