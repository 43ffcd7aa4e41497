"""A timm model made ready for training: probed once, with global BatchNorm and stylizers hooked in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from timm.layers import DropPath, PatchDropout
from torch import Tensor, nn

from dgscale.errors import DgscaleError, suggest, summary
from dgscale.nn.batchnorm import GlobalBatchNorm, Replay, convert_batchnorm
from dgscale.nn.models import Normalize
from dgscale.nn.sites import STAGES, Layout, Tap, read_layout, stage_names


class Output(NamedTuple):
    """Each has the batch's rows, followed by their stylized copies if a site appends them."""

    features: Tensor  # The last feature map, in the model's own layout.
    embeddings: Tensor
    logits: Tensor


class Backbone(nn.Module):
    """Wraps `model` without changing its code or its state dict's keys."""

    def __init__(self, model: Any, size: int, batchnorm: str = "sync", ranks: int = 1) -> None:
        super().__init__()
        self.model, self.size = model, size
        self.name: str = model.pretrained_cfg.get("architecture", type(model).__name__)
        self.normalize = Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        self.across_ranks = ranks > 1 and batchnorm != "local"
        self.replay = Replay()
        self.checkpointing = False
        self.doubled = False
        convert_batchnorm(model, self.across_ranks, batchnorm == "frozen", self.replay)
        self._remove_randomness()
        self._probe()

    def forward(self, images: Tensor, keep: Tensor | None = None) -> Output:
        """`images` is uint8 `[N, H, W, 3]`. `keep` `[N, D]` is a dropout mask for the classifier's input."""
        if self.checkpointing and not torch.compiler.is_compiling():
            self.replay.active = False
        features = self.model.forward_features(self.normalize(images))
        if self.checkpointing and not torch.compiler.is_compiling():
            self.replay.active = True
        embeddings = self.model.forward_head(features, pre_logits=True)
        copies = 2 if self.doubled and self.training else 1
        assert len(embeddings) == copies * len(images), "the stylizer's hook did not fire"
        if not self.linear_head:
            return Output(features, embeddings, self.model.forward_head(features))
        dropped = embeddings if keep is None else embeddings * keep.repeat(copies, 1)
        return Output(features, embeddings, self.model.get_classifier()(dropped))

    def attach(self, site: str, stylizer: nn.Module, flag: str, appends: bool = False, tracks: bool = True) -> Tap:
        """Hook `stylizer` in at `site`, a name from STAGES or a module's. `flag` is the option that chose the site.

        With `appends` the stylized rows follow the plain ones, so the layers before the site run once. `tracks` then
        says whether they move BatchNorm's running averages.
        """
        name = stage_names(self.model).get(site, site)
        modules = dict(self.model.named_modules())
        if not name or name not in modules:
            near = "" if site in STAGES else suggest(site, [*STAGES, *modules])
            raise self._no_site(site, flag, "it has no such stage or module", near)
        tap = Tap(modules[name], before=site == "stem")
        try:
            later = self._probe_site(tap, appends)
        except (AssertionError, RuntimeError, ValueError, TypeError, IndexError) as error:
            raise self._no_site(site, flag, summary(error)) from error
        for layer in later:
            layer.halves, layer.tracked = 2, 2 if tracks else 1
        tap.stylizer, tap.appends = stylizer, appends
        tap.hook(tap.restyle)
        self.doubled |= appends
        return tap

    def enable_checkpointing(self) -> None:
        try:
            self.model.set_grad_checkpointing(True)
        except (AssertionError, AttributeError, NotImplementedError) as error:
            raise DgscaleError(f"{self.name} does not support --grad-checkpointing. Leave the flag out.") from error
        self.checkpointing = True

    def _no_site(self, site: str, flag: str, reason: str, near: str = "") -> DgscaleError:
        return DgscaleError(
            f"Cannot stylize {self.name} at '{site}': {reason}.{near} Set the site by hand with {flag}, as one of "
            f"{', '.join(STAGES)} or the name of a module that returns one feature map (see named_modules())."
        )

    def _remove_randomness(self) -> None:
        """A model's own dropout draws from each rank's generator, which would tie the result to the rank count."""
        for module in self.model.modules():
            if isinstance(module, PatchDropout) and module.prob > 0:
                raise DgscaleError(
                    f"{self.name} drops patches, which leaves no map to stylize. Choose another backbone."
                )
            if isinstance(module, nn.modules.dropout._DropoutNd):
                module.p = 0.0
            elif isinstance(module, DropPath):
                module.drop_prob = 0.0
            if isinstance(getattr(module, "drop_rate", None), float):
                module.drop_rate = 0.0

    @contextmanager
    def _probing(self) -> Iterator[Tensor]:
        """Two normalised images, with the model in evaluation mode so that nothing in it moves."""
        shape = (2, self.size, self.size, 3)
        images = torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
        self.model.eval()
        try:
            yield self.normalize(images)
        finally:
            self.model.train()

    def _layout(self, features: object) -> Layout | None:
        return read_layout(features, getattr(self.model, "output_fmt", None) == "NHWC")

    def _probe(self) -> None:
        """Learn the last map's layout and the embedding's width, and freeze the weights that no logit depends on."""
        with self._probing() as pixels:
            try:
                features = self.model.forward_features(pixels)
                embeddings = self.model.forward_head(features, pre_logits=True)
                logits = self.model.forward_head(features)
                assert embeddings.dim() == logits.dim() == 2, "its head does not return one vector an image"
            except (AssertionError, RuntimeError, ValueError, TypeError, AttributeError) as error:
                raise DgscaleError(
                    f"{self.name} does not run at --image-size {self.size}: {summary(error)}. "
                    f"Its own size is {self.model.pretrained_cfg['input_size'][-1]}."
                ) from error
        self.last_map = self._layout(features)
        self.width: int = embeddings.shape[1]
        head = self.model.get_classifier()
        self.linear_head = (
            isinstance(head, nn.Linear) and head.in_features == self.width and torch.equal(head(embeddings), logits)
        )
        # DDP and ZeRO wait for a gradient for every trainable weight.
        trainable = [weight for weight in self.model.parameters() if weight.requires_grad]
        for weight, gradient in zip(
            trainable, torch.autograd.grad(logits.sum(), trainable, allow_unused=True), strict=True
        ):
            weight.requires_grad_(gradient is not None)

    @torch.no_grad()
    def _probe_site(self, tap: Tap, appends: bool) -> list[GlobalBatchNorm]:
        """Set the tap's layout, and return the BatchNorm layers that see appended rows.

        NaN stands in for a style: it must reach the stylized rows' logits and no others.
        """
        calls: list[Tensor] = []
        later: list[Any] = []

        def poison(features: Tensor) -> Tensor:
            layout = self._layout(features)
            assert layout is not None, "what passes there is not one feature map"
            tap.layout = layout
            calls.append(features)
            poisoned = layout.from_map(layout.to_map(features) * torch.nan, features)
            return torch.cat([features, poisoned]) if appends else poisoned

        def note(layer: nn.Module, _: Any) -> None:
            if calls and appends:
                later.append(layer)

        with self._probing() as pixels, ExitStack() as hooks:
            hooks.enter_context(tap.hook(poison))
            for layer in self.model.modules():
                if isinstance(layer, GlobalBatchNorm):
                    hooks.enter_context(layer.register_forward_pre_hook(note))
            logits = self.model.forward_head(self.model.forward_features(pixels))
        assert len(calls) == 1, f"that module runs {len(calls)} times in a pass"
        assert len(logits) == len(pixels) * (2 if appends else 1), "its rows are not the batch's images"
        assert logits[-len(pixels) :].isnan().all(), "the classifier does not depend on the features there"
        assert not logits[: -len(pixels)].isnan().any(), "the layers after it mix rows"
        return later
