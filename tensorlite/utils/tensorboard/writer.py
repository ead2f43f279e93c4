"""PyTorch's ``SummaryWriter``. tensorboardX encodes the summaries and frames the records."""

from __future__ import annotations

import io
import itertools
import os
import platform
import time
import wave
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from tensorboardX import embedding, summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import directory_check
from tensorboardX.utils import figure_to_image

from ... import _dtypes
from ..._api import as_tensor, stack
from ..._core.tensor import Tensor
from ...nn import Module
from ._graph import traced

__all__ = ["SummaryWriter"]

Step = int | None
Time = float | None

_file_numbers = itertools.count()
_LIMITS = list(itertools.takewhile(lambda limit: limit < 1e20, (1e-12 * 1.1**power for power in itertools.count())))
_TENSOR_FIELDS = {"f": ("DT_DOUBLE", "double_val"), "b": ("DT_BOOL", "bool_val"), "i": ("DT_INT64", "int64_val")}


def _tensor(value: Any) -> Tensor:
    """A tensor, an array, a number or a list of them, on the CPU."""
    if isinstance(value, list | tuple) and value and hasattr(value[0], "shape"):
        return stack([_tensor(each) for each in value])
    x = as_tensor(value, dtype=_dtypes.float64 if isinstance(value, float) else None).detach().cpu()
    return x.float() if x.dtype in _dtypes.HALF_PRECISION else x


def _array(value: Any) -> Any:
    return None if value is None else _tensor(value).numpy()


def _pixels(value: Any) -> Any:
    """Bytes stay, and anything else is clipped to [0, 1], which tensorboardX would wrap round."""
    x = _tensor(value)
    return (x if x.dtype is _dtypes.uint8 else (x.float() * 255).clamp(0, 255).byte()).numpy()


def _number(value: Any) -> float:
    x = _tensor(value)
    if x.numel() != 1:
        raise AssertionError(f"SummaryWriter: a scalar must have one element, got shape {tuple(x.shape)}")
    return float(x)


def _with_tensor(plugin: str, x: Tensor) -> Any:
    if x.dtype.is_complex:
        raise ValueError(f"SummaryWriter: cannot write a tensor of {x.dtype}")
    kind = ("DT_FLOAT", "float_val") if x.dtype is _dtypes.float32 else _TENSOR_FIELDS[x.dtype._kind.replace("u", "i")]
    shape = {"dim": [{"size": size} for size in x.shape]}
    tensor = {"dtype": kind[0], kind[1]: x.flatten().tolist(), "tensor_shape": shape}
    return Summary(value=[{"tensor": tensor, "metadata": {"plugin_data": {"plugin_name": plugin}}}])


def hparams(
    hparam_dict: dict[str, Any], metric_dict: dict[str, Any], hparam_domain_discrete: Any = None
) -> tuple[Any, Any, Any]:
    """Return the summaries that describe a run: the experiment, its start and its end."""
    if not (isinstance(hparam_dict, dict) and isinstance(metric_dict, dict)):
        raise TypeError("hparams: hparam_dict and metric_dict must be dicts")
    if hparam_domain_discrete:
        raise NotImplementedError("hparams: hparam_domain_discrete is not supported")
    settings = {name: _number(x) if hasattr(x, "shape") else x for name, x in hparam_dict.items()}
    if odd := [name for name, x in settings.items() if not isinstance(x, int | float | str | None)]:
        raise ValueError(f"hparams: a value must be a number, a string, a bool or a tensor, but {odd} are not")
    return summary.hparams(settings, metric_dict)


def _close_all(files: dict[str, Any]) -> None:
    while files:
        files.popitem()[1].close()


class _FileWriter(NamedTuple):
    """What Lightning and Stable-Baselines3 ask a writer for, to add summaries that it has made."""

    writer: SummaryWriter

    def add_summary(self, summary: Any, global_step: Step = None, walltime: Time = None) -> None:
        self.writer._write(global_step, walltime, summary=summary)


class SummaryWriter:
    """Writes events for TensorBoard into ``log_dir``, by default a new folder in ``runs`` that ends in ``comment``.

    ``purge_step`` hides earlier runs' events from that step on. Each event is written at once, so ``max_queue`` and
    ``flush_secs`` are only hints. Values may be tensors, NumPy arrays or numbers.
    """

    def __init__(
        self, log_dir: str | os.PathLike[str] | None = None, comment: str = "", purge_step: Step = None,
        max_queue: int = 10, flush_secs: int = 120, filename_suffix: str = "",
    ) -> None:  # fmt: skip
        self.log_dir = log_dir or os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{platform.node()}{comment}")
        self.filename_suffix = filename_suffix
        self.default_bins = [*(-limit for limit in reversed(_LIMITS)), 0, *_LIMITS]
        self._files: dict[str, Any] = {}  # by subfolder
        weakref.finalize(self, _close_all, self._files)  # many programs never close a writer
        self._file("")
        if purge_step is not None:
            self._write(purge_step, None, session_log={"status": "START"})

    def _file(self, subfolder: str) -> Any:
        if subfolder not in self._files:
            directory_check(folder := os.path.join(self.log_dir, subfolder))
            suffix = f".{os.getpid()}.{next(_file_numbers)}{self.filename_suffix}"
            self._files[subfolder] = EventsWriter(os.path.join(folder, "events"), suffix)
            self._files[subfolder].flush()
        return self._files[subfolder]

    def _write(self, step: Step, walltime: Time, subfolder: str = "", **content: Any) -> None:
        event = Event(wall_time=time.time() if walltime is None else walltime, step=int(step or 0), **content)
        self._file(subfolder).write_event(event)
        self._file(subfolder).flush()

    def _add(self, tag: str, made: Any, step: Step, walltime: Time, subfolder: str = "") -> None:
        made.value[0].tag = tag  # tensorboardX replaces spaces and punctuation
        self._write(step, walltime, subfolder, summary=made)

    def _get_file_writer(self) -> _FileWriter:
        return _FileWriter(self)

    file_writer = property(_get_file_writer)

    def get_logdir(self) -> str | os.PathLike[str]:
        """Return the folder that events go to."""
        return self.log_dir

    def add_scalar(
        self, tag: str, scalar_value: Any, global_step: Step = None, walltime: Time = None, new_style: bool = False,
        double_precision: bool = False,
    ) -> None:  # fmt: skip
        """Add a point to a curve. ``new_style`` stores it as a tensor, of float64 with ``double_precision``."""
        made = Summary(value=[{"simple_value": (value := _number(scalar_value))}])
        if new_style:
            made = _with_tensor("scalars", _tensor(value) if double_precision else _tensor(value).float())
        self._add(tag, made, global_step, walltime)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Step = None, walltime: Time = None
    ) -> None:
        """Add a point to each of several curves in one chart. Each curve has a subfolder."""
        for tag, value in tag_scalar_dict.items():
            made = Summary(value=[{"simple_value": _number(value)}])
            self._add(main_tag, made, global_step, walltime, f"{main_tag.replace('/', '_')}_{tag}")

    def add_tensor(self, tag: str, tensor: Tensor, global_step: Step = None, walltime: Time = None) -> None:
        """Add all the values of a tensor."""
        self._add(tag, _with_tensor("tensor", _tensor(tensor)), global_step, walltime)

    def add_text(self, tag: str, text_string: str, global_step: Step = None, walltime: Time = None) -> None:
        """Add Markdown text."""
        self._add(f"{tag}/text_summary", summary.text("", text_string), global_step, walltime)

    def add_histogram(
        self, tag: str, values: Any, global_step: Step = None, bins: Any = "tensorflow", walltime: Time = None,
        max_bins: int | None = None,
    ) -> None:  # fmt: skip
        """Add a histogram. ``bins`` is ``"tensorflow"`` or anything that ``numpy.histogram`` takes."""
        bins = self.default_bins if isinstance(bins, str) and bins == "tensorflow" else bins
        self._add(tag, summary.histogram("", _array(values), bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self, tag: str, min: float, max: float, num: int, sum: float, sum_squares: float, bucket_limits: Any,
        bucket_counts: Any, global_step: Step = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """Add a histogram that has been counted already."""
        if len(bucket_limits) != len(bucket_counts):
            raise ValueError("add_histogram_raw: needs as many bucket_limits as bucket_counts")
        buckets = ([float(each) for each in values] for values in (bucket_limits, bucket_counts))
        made = summary.histogram_raw("", *map(float, (min, max, num, sum, sum_squares)), *buckets)
        self._add(tag, made, global_step, walltime)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: Step = None, walltime: Time = None, dataformats: str = "CHW"
    ) -> None:
        """Add an image of bytes, or of floats from 0 to 1."""
        self._add(tag, summary.image("", _pixels(img_tensor), dataformats=dataformats), global_step, walltime)

    def add_images(
        self, tag: str, img_tensor: Any, global_step: Step = None, walltime: Time = None, dataformats: str = "NCHW"
    ) -> None:
        """Add a batch of images, as a grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_image_with_boxes(
        self, tag: str, img_tensor: Any, box_tensor: Any, global_step: Step = None, walltime: Time = None,
        rescale: float = 1, dataformats: str = "CHW", labels: Sequence[str] | str | None = None,
    ) -> None:  # fmt: skip
        """Add an image with boxes drawn on it, each a row ``(left, top, right, bottom)``."""
        labels = [labels] if isinstance(labels, str) else labels
        labels = labels if labels is not None and len(labels) == len(box_tensor) else None
        made = summary.image_boxes("", _pixels(img_tensor), _array(box_tensor), rescale, dataformats, labels)
        self._add(tag, made, global_step, walltime)

    def add_figure(
        self, tag: str, figure: Any, global_step: Step = None, close: bool = True, walltime: Time = None
    ) -> None:
        """Add a matplotlib figure, or a list of them."""
        formats = "NCHW" if isinstance(figure, list) else "CHW"
        self.add_image(tag, figure_to_image(figure, close), global_step, walltime, formats)

    def add_video(
        self, tag: str, vid_tensor: Any, global_step: Step = None, fps: float = 4, walltime: Time = None
    ) -> None:
        """Add clips of shape ``(N, T, C, H, W)``. It needs moviepy."""
        self._add(tag, summary.video("", _pixels(vid_tensor) / 255, fps), global_step, walltime)

    def add_audio(
        self, tag: str, snd_tensor: Any, global_step: Step = None, sample_rate: int = 44100, walltime: Time = None
    ) -> None:
        """Add one channel of sound, with values from -1 to 1."""
        samples, encoded = (_tensor(snd_tensor).squeeze().clamp(-1, 1) * 32767).short(), io.BytesIO()
        if samples.ndim != 1:
            raise AssertionError(f"add_audio: needs one channel, got shape {tuple(samples.shape)}")
        with wave.open(encoded, "wb") as file:
            file.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
            file.writeframes(samples.numpy().tobytes())
        audio = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples)}
        audio_file = {"encoded_audio_string": encoded.getvalue(), "content_type": "audio/wav"}
        self._add(tag, Summary(value=[{"audio": audio | audio_file}]), global_step, walltime)

    def add_pr_curve(
        self, tag: str, labels: Any, predictions: Any, global_step: Step = None, num_thresholds: int = 127,
        weights: Any = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """Add a curve of precision against recall, for binary labels and predicted probabilities."""
        made = summary.pr_curve("", _array(labels), _array(predictions), num_thresholds, _array(weights))
        self._add(tag, made, global_step, walltime)

    def add_mesh(
        self, tag: str, vertices: Any, colors: Any = None, faces: Any = None, config_dict: Any = None,
        global_step: Step = None, walltime: Time = None,
    ) -> None:  # fmt: skip
        """Add point clouds or meshes, each of shape ``(batch, count, 3)``."""
        made = summary.mesh(tag, _array(vertices), _array(colors), _array(faces), config_dict)
        self._write(global_step, walltime, summary=made)

    def add_custom_scalars(self, layout: Mapping[str, Any]) -> None:
        """Group curves into charts, given as ``{category: {title: ["Multiline" or "Margin", tags]}}``."""
        self._write(None, None, summary=summary.custom_scalars(layout))

    def add_hparams(
        self, hparam_dict: dict[str, Any], metric_dict: dict[str, Any], hparam_domain_discrete: Any = None,
        run_name: str | None = None, global_step: Step = None,
    ) -> None:  # fmt: skip
        """Add a run's settings and results to the table of hyperparameters, in the subfolder ``run_name``."""
        summaries = hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        with SummaryWriter(os.path.join(self.log_dir, run_name or str(time.time()))) as run:
            for made in summaries:
                run._write(global_step, None, summary=made)
            for name, value in metric_dict.items():
                run.add_scalar(name, value, global_step)

    def add_embedding(
        self, mat: Any, metadata: Any = None, label_img: Any = None, global_step: Step = None, tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:  # fmt: skip
        """Add points for the projector: a row of ``mat``, and optionally a label and a square image, for each."""
        points, images, step = _array(mat), _array(label_img), int(global_step or 0)
        if points.ndim != 2 or any(each is not None and len(each) != len(points) for each in (metadata, images)):
            raise AssertionError("add_embedding: mat must be 2-D, with a row for each label and each image")
        subfolder = f"{step:05}/{quote(tag, safe=' ')}"
        os.makedirs(folder := os.path.join(self.log_dir, subfolder), exist_ok=True)
        if metadata is not None:
            labels = metadata.tolist() if isinstance(metadata, Tensor) else metadata
            embedding.make_tsv(labels, folder, metadata_header)
        if images is not None:
            embedding.make_sprite(images, folder)
        embedding.make_mat(points, folder)
        embedding.append_pbtxt(metadata, images, os.fspath(self.log_dir), subfolder, step, tag)

    def add_graph(
        self, model: Module, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Add the ops that one call of the model runs in eval mode, grouped by layer. ``verbose`` prints them too.

        ``use_strict_trace`` is only a hint.
        """
        graph = traced(model, tuple(input_to_model) if isinstance(input_to_model, tuple | list) else (input_to_model,))
        if verbose:
            print(graph)
        self._write(None, None, graph_def=graph.SerializeToString())

    def flush(self) -> None:
        """Every event is on disk already."""

    def close(self) -> None:
        """Close the files. A later event opens a new one."""
        _close_all(self._files)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
