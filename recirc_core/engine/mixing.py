"""The mix that a second pass starts from: the destination's state, with a little of the source's.

    z' = beta * z_d + alpha * (|z_d| / |z_s|) * z_s

Two variants come from the paper. With a *ramp* of n, alpha grows from zero to its full size over
the first n positions. A *convex* beta is 1 - alpha, where it is otherwise a constant.

Throughout, `z_d` and `z_s` are [batch, tokens, width], and `positions` is [tokens] or, in a padded
batch, [batch, tokens]. Some families carry further numbers after the residual stream, which makes
`z_d` wider than `z_s`. Those numbers are not mixed.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from recirc_core.settings import Beta, Strength

# The parallel band takes no mix in which the source has a larger share than this. Stronger feedback
# can amplify rounding itself, so no tolerance would bound its error.
STRONGEST_PARALLEL = 0.3
# A trained mixer is judged by this quantile of its tokens' shares, and not by the largest, because
# one strong token makes no recurrence.
_SHARE_QUANTILE = 0.9
_TINY = 1e-30


def at_least_float32(tensor: Tensor) -> Tensor:
    """Widen a 16-bit tensor to float32, and return a wider one as it is."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


class Mixer(nn.Module):
    """Mixes `z_s` into `z_d`. A subclass says where alpha and beta come from, in `weights`."""

    # This much of the source's share is known before any states are seen: none, if it is trained.
    fixed_share = 0.0

    def weights(self, z_d: Tensor, z_s: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return alpha and beta, each broadcastable to [batch, tokens, width]."""
        raise NotImplementedError

    def forward(self, z_d: Tensor, z_s: Tensor, positions: Tensor) -> Tensor:
        """Return the mix `z'`. It is computed in float32, and has the dtype of `z_d`."""
        width = z_s.shape[-1]
        if z_d.shape[-1] > width:
            mixed_part = self.forward(z_d[..., :width], z_s, positions)
            return torch.cat([mixed_part, z_d[..., width:]], dim=-1)

        destination = at_least_float32(z_d)
        source = at_least_float32(z_s)
        alpha, beta = self.weights(destination, source, positions)

        source_norm = source.norm(dim=-1, keepdim=True)
        source_norm = torch.where(source_norm > 0, source_norm, 1)  # A zero source adds nothing.
        scale = destination.norm(dim=-1, keepdim=True) / source_norm

        mixed: Tensor = beta * destination + alpha * scale * source
        return mixed.to(z_d.dtype)

    def mixed_in_sizes(self, z_d: Tensor, z_s: Tensor, positions: Tensor) -> Tensor:
        """Return the size of what is mixed into each token, relative to `z_d`, as [batch, tokens].

        Where alpha is one number for all dimensions, this is the size of alpha.
        """
        source = at_least_float32(z_s)
        alpha, _ = self.weights(at_least_float32(z_d), source, positions)
        return _relative_size(alpha, source)

    def share(self, z_d: Tensor, z_s: Tensor, positions: Tensor) -> float:
        """Return how much of the mix comes from the source: `source_share`, for trained weights."""
        destination = at_least_float32(z_d)
        source = at_least_float32(z_s)
        alpha, beta = self.weights(destination, source, positions)

        from_source = _relative_size(alpha, source)
        from_destination = _relative_size(beta, destination)
        shares = from_source / (from_source + from_destination).clamp(_TINY, 1)
        # Trained weights depend on z_s, which is feedback that this measure misses. So we report at
        # least the largest share at which rounds still run, where they are at their most cautious.
        return max(float(shares.quantile(_SHARE_QUANTILE)), STRONGEST_PARALLEL)


def _relative_size(weights: Tensor, states: Tensor) -> Tensor:
    """Return |weights * states| / |states|, as [batch, tokens]."""
    directions = nn.functional.normalize(states, dim=-1)
    return (weights * directions).square().sum(-1).sqrt()


def source_share(alpha: float, beta: Beta) -> float:
    """Return how much of the mix comes from the source: |alpha| / min(|alpha| + beta, 1).

    The parallel band converges more slowly as this grows.
    """
    if beta == "convex":
        return abs(alpha)
    total = abs(alpha) + beta
    if total == 0:
        return 1.0
    return abs(alpha) / min(total, 1.0)


class FixedMixer(Mixer):
    """The paper's fixed alpha and beta, from one strength for the whole batch or one for each item.

    They are kept in a tensor, so that a captured CUDA graph can be given new ones.
    """

    def __init__(self, strengths: Sequence[Strength]) -> None:
        super().__init__()
        by_item = torch.tensor(
            [_coefficients(strength) for strength in strengths], dtype=torch.float32
        )
        # Each of the four coefficients is [batch, 1, 1], so that it broadcasts over the states.
        self.coefficients = nn.Buffer(by_item.T[:, :, None, None])
        self.fixed_share = max(source_share(alpha, beta) for alpha, beta, _ in strengths)

    def weights(self, z_d: Tensor, z_s: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        alpha, beta, is_convex, ramp = self.coefficients
        position = positions[..., None]
        ramped_alpha = alpha * torch.where(position < ramp, position / ramp, 1)
        return ramped_alpha, beta - is_convex * ramped_alpha

    def share(self, z_d: Tensor, z_s: Tensor, positions: Tensor) -> float:
        return self.fixed_share


def _coefficients(strength: Strength) -> tuple[float, float, float, float]:
    """Return (alpha, beta, is_convex, ramp). A token's own beta is `beta - is_convex * alpha`."""
    alpha, beta, ramp = strength
    if beta == "convex":
        return alpha, 1, 1, ramp
    return alpha, beta, 0, ramp


class SelectiveMixer(Mixer):
    """Mixes only where the mask `chosen` [batch, positions] is true.

    For any other token the second pass only repeats the first.
    """

    def __init__(self, mixer: Mixer, chosen: Tensor) -> None:
        super().__init__()
        self.mixer = mixer
        self.chosen = chosen

    def forward(self, z_d: Tensor, z_s: Tensor, positions: Tensor) -> Tensor:
        return torch.where(self.chosen[:, positions, None], self.mixer(z_d, z_s, positions), z_d)


class NoFeedbackMixer(Mixer):
    """The no-feedback control: `z_d` stands in for the source, so nothing comes down from above."""

    def __init__(self, mixer: Mixer) -> None:
        super().__init__()
        self.mixer = mixer

    def forward(self, z_d: Tensor, z_s: Tensor, positions: Tensor) -> Tensor:
        mixed: Tensor = self.mixer(z_d, z_d[..., : z_s.shape[-1]], positions)
        return mixed
