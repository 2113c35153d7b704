"""Screening: how steeply the loss changes as each pair's strength leaves zero.

One backward pass over a window gives the slopes of all pairs of layers at once. The map therefore
shows whole after the first window, and sharpens as more are read.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from recirc_core.data.windows import Window, Windows
from recirc_core.errors import InputError
from recirc_core.experiments.context import Context
from recirc_core.experiments.evaluator import check_finite
from recirc_core.jobs import Job, ProgressCounter, Steps
from recirc_core.jobs.distributed import gather_shards, shard
from recirc_core.models import every_pair
from recirc_core.results.maps import Screen, Slope, Sweep, unmeasured
from recirc_core.settings import FixedSetting, Strength, loops_of
from recirc_core.stats.discoveries import grouped_means
from recirc_core.stats.intervals import Losses
from recirc_core.training.slopes import loss_slopes, slope_work

# A screen costs about as much as scoring its text this many times.
PASSES_IN_A_SCREEN = 7
# Drawing the map costs more as windows gather, and changes it less. So it is redrawn after each
# of the first windows, and then only now and again.
_WINDOWS_ALWAYS_DRAWN = 16
_WINDOWS_BETWEEN_DRAWINGS = 8


@dataclass(frozen=True)
class WindowSlopes:
    """The slope of each window's summed loss against each pair's alpha, in nats.

    `sums` is [window, source, destination]. Its diagonal, where a layer is mixed into itself, is
    the slope of the no-feedback control, which merely scales the destination's state.
    """

    windows: Windows
    sums: Losses

    def first(self, count: int) -> "WindowSlopes":
        """Return the slopes of the first `count` windows."""
        tokens = sum(len(window.ids) for window in self.windows[:count])
        return WindowSlopes(self.windows.first(tokens=tokens), self.sums[:count])

    def predicted(self, setting: FixedSetting, feedback: bool = True) -> float:
        """Return the change in the mean loss under a setting, to first order.

        Without `feedback`, it is the change under the setting's control.
        """
        slopes = self.sums.sum(0) / self._sizes.sum()
        change = 0.0
        for loop in loops_of(setting):
            scaling_slope = slopes[loop.destination, loop.destination]
            source_slope = slopes[loop.source, loop.destination] if feedback else scaling_slope
            beta = 1 - loop.alpha if loop.beta == "convex" else loop.beta
            change += loop.alpha * source_slope + (beta - 1) * scaling_slope
        return float(change)

    def as_screen(self, context: Context, strength: Strength, stride: int = 1) -> Screen:
        """Average the slopes over the text, in percent, and give each its interval."""
        sums = self.sums
        if strength.beta == "convex":
            # A convex mix takes from the destination as much as it adds of the source.
            sums = sums - np.diagonal(sums, axis1=1, axis2=2)[:, None, :]
        documents = np.array([window.document for window in self.windows])
        means, half_widths, groups, by_document = grouped_means(100 * sums, self._sizes, documents)

        def slope(source: int, destination: int) -> Slope:
            mean = means[source, destination]
            interval = None
            if half_widths is not None:
                half_width = half_widths[source, destination]
                interval = (mean - half_width, mean + half_width)
            return Slope(
                source=source,
                destination=destination,
                slope_percent=mean,
                interval_percent=interval,
            )

        depth = self.sums.shape[1]
        loops = every_pair(depth, strength, stride)
        pairs = sorted((loop.source, loop.destination) for loop in loops)
        destinations = sorted({loop.destination for loop in loops})
        return Screen(
            provenance=context.provenance(),
            text=self.windows.use,
            **strength._asdict(),
            groups=groups,
            by_document=by_document,
            cells=[slope(source, destination) for source, destination in pairs],
            controls=[slope(layer, layer) for layer in destinations],
        )

    @property
    def _sizes(self) -> NDArray[np.integer]:
        """The number of scored tokens in each window."""
        return np.array([len(window.scored) for window in self.windows])


def screenable(strength: Strength) -> Strength:
    """Set beta to 1 unless it is convex. With any other, an alpha of 0 is not the plain model."""
    return strength if strength.beta == "convex" else strength._replace(beta=1.0)


def screen_map(
    context: Context, windows: Windows, strength: Strength, stride: int = 1
) -> Job[Sweep]:
    """Return a map with every pair's slope, and with no check or measured cell yet."""
    if strength != screenable(strength):
        raise InputError("A screen starts from the plain model, so its beta must be 1 or convex.")
    slopes = yield from window_slopes(context, windows, strength, stride)
    return unmeasured(slopes.as_screen(context, strength, stride))


def window_slopes(
    context: Context, windows: Windows, strength: Strength, stride: int = 1
) -> Job[WindowSlopes]:
    """Work out each window's slopes, and report the map of those so far."""
    depth = context.model.stack.depth
    every_pair(depth, strength, stride)  # This refuses a bad stride before the work begins.
    local_windows = shard(windows)
    has_every_window = len(local_windows) == len(windows)
    work_per_token = slope_work(depth)
    tokens = sum(len(window.scored) for window in local_windows)
    counter = ProgressCounter(
        f"Screened 0 of {len(local_windows)} windows", work_per_token * tokens
    )
    sums: list[Losses] = []
    for done, window in enumerate(local_windows, 1):
        work_after = counter.done + work_per_token * len(window.scored)
        slopes = yield from counter.track(_slopes_of(context, window, strength.ramp))
        sums.append(slopes)
        counter.label = f"Screened {done} of {len(local_windows)} windows"
        is_drawn = done <= _WINDOWS_ALWAYS_DRAWN or done % _WINDOWS_BETWEEN_DRAWINGS == 0
        if has_every_window and is_drawn:
            so_far = WindowSlopes(windows, np.stack(sums)).first(done)
            counter.so_far = unmeasured(so_far.as_screen(context, strength, stride))
        # A window that came from the cache has reported no work, so this makes up the difference.
        yield counter.advance(work_after - counter.done)
    return WindowSlopes(windows, np.stack(gather_shards(sums)))


def _slopes_of(context: Context, window: Window, ramp: int) -> Steps[Losses]:
    """Return one window's slopes [source, destination], through the cache."""

    def compute() -> Steps[Tensor]:
        return loss_slopes(context.model.stack, context.model.tensor(window.ids), ramp)

    plain_side = None  # Slopes are taken at strength zero, with no intervention.
    key = context.key(plain_side, "auto", "slopes", ramp, list(window.ids))
    slopes = yield from context.cached(key, compute)
    check_finite(slopes, plain_side)
    return slopes.double().numpy()
