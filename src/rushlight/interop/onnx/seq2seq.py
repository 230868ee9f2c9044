"""An encoder and one step of its decoder, as two graphs: the search that joins them belongs to the caller."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rushlight import nn
from rushlight.core import Tensor, full, ones
from rushlight.core.files import write_atomically
from rushlight.graph.dtypes import int64
from rushlight.interop.onnx.exporting import checked_metadata, graph_of
from rushlight.interop.onnx.writing import library, serialised
from rushlight.models import Seq2Seq
from rushlight.models.decoding import predicting
from rushlight.nn.modules.attention import Memory


class Encoder(nn.Module):
    """From a source to all that the decoder's first step takes, by name."""

    def __init__(self, model: Seq2Seq) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor, lengths: Tensor) -> dict[str, Tensor]:
        memory, state = self.model._encode(source, lengths)
        first = {"tokens": full((len(source),), self.model.start), **dict(zip(("context", "h", "c"), state))}
        return first if memory is None else first | memory._asdict()


class DecoderStep(Encoder):
    """From the last tokens and the state to the next tokens' logits and the next state."""

    def forward(self, given: dict[str, Tensor]) -> dict[str, Tensor]:  # type: ignore[override]
        model, names = self.model, [name for name in ("context", "h", "c") if name in given]
        memory = None if model.attention is None else Memory._make(given[name] for name in Memory._fields)
        embedded = model.target_embedding(given["tokens"])
        state, outputs = model._advance(memory, tuple(given[name] for name in names), embedded)
        results = {"logits": model._logits(outputs), **{f"next_{name}": part for name, part in zip(names, state)}}
        return results if memory is None else results | {"attention": outputs[2]}


def export_seq2seq(
    model: Any, path: str | os.PathLike[str], *, metadata: Mapping[str, str] | None = None
) -> tuple[Path, Path]:
    """Write a `Seq2Seq`'s encoder to `path`, and its decoder's step beside it, as NAME.decoder.onnx. Returns both."""
    library()
    if not isinstance(model, Seq2Seq):
        raise TypeError(f"export_seq2seq takes a rushlight.models.Seq2Seq, not {type(model).__name__}.")
    path = Path(path)
    beside = path.with_name(f"{path.name.removesuffix('.onnx')}.decoder.onnx")
    notes = {**checked_metadata(metadata), "start": str(model.start), "end": str(model.end)}
    features = ones(2, 3, model.rnn.input_size, dtype=model.fc.weight.dtype)
    example = features if model.embedding is None else full((2, 3), 0), ones(2, dtype=int64)
    encoder = Encoder(model)
    with predicting(encoder):
        first = encoder(*example)
    over_time = {0: "batch", 1: "time"}
    axes = {name: over_time if name in Memory._fields else {0: "batch"} for name in first}
    reading = graph_of(encoder, example, dynamic_axes={"source": over_time, "lengths": {0: "batch"}})
    writing = graph_of(DecoderStep(model), (first,), input_names=list(first), dynamic_axes=axes)
    first_file, second_file = serialised(reading, "encoder", notes), serialised(writing, "decoder", notes)
    old = path.read_bytes() if path.is_file() else None
    write_atomically(path, first_file)
    try:
        write_atomically(beside, second_file)
    except BaseException:
        if old is not None:  # a new encoder beside an old decoder would give nonsense
            write_atomically(path, old)
        raise
    return path, beside
