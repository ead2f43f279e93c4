"""What ``watch`` found, as a table and as a plot."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Any

from .. import _tables


@dataclass
class Measurement:
    """One tensor in one step. A mean is NaN if an element is, and otherwise infinite if an element is.

    For a layer that ran several times in the step, the means are over all calls, and ``bytes`` is their sum.
    """

    kind: str  # "input", "output" or "parameter"
    layer_type: str
    shape: tuple[int, ...]
    calls: int = 0
    bytes: int = 0
    mean_abs: float = 0.0
    grad_mean_abs: float | None = None


class Report:
    """The measurements of a watched model.

    Attributes:
        steps: For each step, a :class:`Measurement` by the name of each input, layer and parameter.
        first_nan: Where NaN first appeared, as ``(step, name, "value" or "gradient")``, or None.
        first_inf: The same, for infinity.
    """

    def __init__(self) -> None:
        self.steps: list[dict[str, Measurement]] = []
        self.first_nan: tuple[int, str, str] | None = None
        self.first_inf: tuple[int, str, str] | None = None

    def _firsts(self) -> dict[str, tuple[int, str, str]]:
        return {what: place for what, place in (("infinity", self.first_inf), ("NaN", self.first_nan)) if place}

    def _most_telling_step(self) -> int:
        if place := self.first_nan or self.first_inf:
            return place[0]
        trained = (at for at, step in enumerate(self.steps) if any(x.grad_mean_abs is not None for x in step.values()))
        return max(trained, default=-1)

    def table(self, step: int | None = None) -> str:
        """Show a step: by default that of the first NaN, or of the first infinity, or the last with gradients."""
        if not self.steps:
            return "The model has not been called."
        step = range(len(self.steps))[self._most_telling_step() if step is None else step]
        rows: tuple[list[list[str]], ...] = ([], [])
        for name, x in self.steps[step].items():
            marks = (
                f"<- first {what}, in the {at[2]}" for what, at in self._firsts().items() if at[:2] == (step, name)
            )
            rows[x.kind == "parameter"].append([
                name, x.layer_type + f" x{x.calls}" * (x.calls > 1), str(x.shape), _tables.size(x.bytes),
                f"{x.mean_abs:.3e}", "-" if x.grad_mean_abs is None else f"{x.grad_mean_abs:.3e}", "  ".join(marks),
            ])  # fmt: skip
        parts = [f"Step {step} (of 0 to {len(self.steps) - 1})"]
        for title, part in zip(("Layer", "Parameter"), rows):
            titles = [title, "Type", "Shape", "Memory", "Mean |value|", "Mean |gradient|", ""]
            parts += [_tables.table(titles, part, (title, "Type", "Shape", "")).rstrip()] if part else []
        for what, (at, name, part_name) in self._firsts().items():
            parts.append(f"First {what}: step {at}, in the {part_name} of {_tables.one_line(name)}")
        return "\n\n".join(parts)

    def __str__(self) -> str:
        return self.table()

    def plot(self, path: str | os.PathLike[str]) -> Any:
        """Draw the mean absolute values by layer and step, into a file. Returns the matplotlib figure."""
        try:
            from matplotlib.figure import Figure
            from matplotlib.patches import Patch
        except ImportError as error:
            raise ImportError("plot: needs matplotlib. Install it with: pip install matplotlib") from error
        if not self.steps:
            raise RuntimeError("plot: the model has not been called, so there is nothing to draw")
        kinds = {name: x.kind for step in self.steps for name, x in step.items()}
        groups = {
            "Outputs": [name for name in kinds if kinds[name] != "parameter"],
            "Parameters": [name for name in kinds if kinds[name] == "parameter"],
        }
        groups = {title: names for title, names in groups.items() if names}
        heights = [1.2 + 0.16 * min(len(names), _MOST_LABELS) for names in groups.values()]
        figure = Figure(figsize=(12, sum(heights) + 0.5), layout="constrained")
        grid = figure.subplots(len(groups), 2, squeeze=False, sharey="row", height_ratios=heights)
        for (title, names), (left, right) in zip(groups.items(), grid):
            self._draw(left, names, "value", f"{title}: mean |value|")
            self._draw(right, names, "gradient", f"{title}: mean |gradient|")
        patches = [Patch(facecolor=color, edgecolor="grey", label=label) for label, color in _COLORS.items()]
        figure.legend(handles=patches, loc="outside lower center", ncols=len(patches), frameon=False)
        figure.savefig(path)
        return figure

    def _draw(self, axes: Any, names: list[str], part: str, title: str) -> None:
        from matplotlib import colors, ticker

        field = "mean_abs" if part == "value" else "grad_mean_abs"
        means = [[getattr(step.get(name), field, None) for step in self.steps] for name in names]
        style = {"aspect": "auto", "interpolation": "nearest"}
        axes.imshow([[colors.to_rgb(_background(mean)) for mean in row] for row in means], **style)
        if ordinary := [mean for row in means for mean in row if mean and math.isfinite(mean)]:
            low, high = math.floor(math.log10(min(ordinary))), math.floor(math.log10(max(ordinary))) + 1
            powers = [[math.log10(mean) if mean else math.nan for mean in row] for row in means]
            image = axes.imshow(powers, vmin=low, vmax=high, **style)
            axes.figure.colorbar(image, ticks=ticker.MaxNLocator(integer=True), format="1e%d")
        for step, name, where in self._firsts().values():
            if where == part and name in names:
                axes.plot(step, names.index(name), "x", color="black")
        places = range(0, len(names), math.ceil(len(names) / _MOST_LABELS))
        axes.set_yticks(places, [_tables.one_line(names[at], 48) for at in places], fontsize=8, parse_math=False)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(title=title, xlabel="step")


_MOST_LABELS = 120
_COLORS = {"not computed": "white", "zero": "lightgrey", "infinity": "darkorange", "NaN (x marks the first)": "crimson"}


def _background(mean: float | None) -> str:
    missing, zero, infinity, nan = _COLORS.values()
    return missing if mean is None else nan if math.isnan(mean) else infinity if math.isinf(mean) else zero
