"""A TFLite file's main graph, as objects that can be edited and written again."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

KINDS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
ALIGNMENT = 16  # Of constants, which a microcontroller reads in place.
# A transposed convolution stores its shape, kernel, input and bias. Here its inputs are in a convolution's order.
TRANSPOSED_ORDER = (2, 1, 3, 0)


@dataclass(eq=False)
class Tensor:
    """A constant, which has `data`, or an activation. Once quantised, it stands for `scale` × (value − `zero`)."""

    shape: list[int]  # -1 where a size is not fixed.
    dtype: str = "float32"
    data: np.ndarray | None = None
    name: str = ""
    scale: Any = None  # A number, or one for each place along `axis`.
    zero: int = 0
    axis: int = 0
    # What calibration saw: each image's extremes in each channel, and each channel's mean.
    low: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))
    high: np.ndarray = field(default_factory=lambda: np.zeros((1, 1)))
    mean: np.ndarray = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def of(cls, data: np.ndarray, **fields: Any) -> "Tensor":
        return cls(list(data.shape), data.dtype.name, data, **fields)

    @property
    def channels(self) -> int:
        return self.low.shape[1]


@dataclass(eq=False)
class Op:
    """An operation. It computes in floats, or in integers of `bits` bits."""

    kind: str
    inputs: list[Any]  # Tensors, and None for one that is left out.
    outputs: list[Tensor]
    stored: Any = field(default_factory=schema.OperatorT)
    version: int = 1
    bits: int = 0

    @classmethod
    def of(cls, kind: str, inputs: list[Tensor], output: Tensor, options: Any, bits: int) -> "Op":
        stored = schema.OperatorT()
        stored.builtinOptions = options
        stored.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        return cls(kind, inputs, [output], stored, bits=bits)

    @property
    def reads(self) -> list[Tensor]:
        """The float activations whose values it takes."""
        return [] if self.kind == "SHAPE" else [one for one in _floats(self.inputs) if one.data is None]

    @property
    def writes(self) -> list[Tensor]:
        return _floats(self.outputs)

    @property
    def keeps_scale(self) -> bool:
        """Whether its fused activation, if it has one, lets `equalising`'s factors pass.

        A ReLU6 does: a channel that reaches 6 keeps a factor of 1, and no other is raised beyond it.
        """
        kinds = schema.ActivationFunctionType
        fused = getattr(self.stored.builtinOptions, "fusedActivationFunction", kinds.NONE)
        return fused in (kinds.NONE, kinds.RELU) or (fused == kinds.RELU6 and self.kind.endswith("CONV_2D"))


class Graph:
    """The `ops` of a file with one signature, in order, and its `inputs` and `outputs` by name."""

    def __init__(self, content: bytes) -> None:
        self._model = model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
        main, signature = model.subgraphs[0], model.signatureDefs[0]
        self.tensors = [self._read(tensor) for tensor in main.tensors]  # As numbered in `content`.
        self.inputs, self.outputs = (
            {entry.name.decode(): self.tensors[entry.tensorIndex] for entry in side}
            for side in (signature.inputs, signature.outputs)
        )
        self.ops = []
        for op in main.operators:
            kind, version = self._code_of(op)
            ends = [[self.tensors[at] if at >= 0 else None for at in side] for side in (op.inputs, op.outputs)]
            if kind == "TRANSPOSE_CONV":
                ends[0] = [[*ends[0], None][at] for at in TRANSPOSED_ORDER]
            self.ops.append(Op(kind, ends[0], [tensor for tensor in ends[1] if tensor], op, version))

    def readers(self, tensor: Tensor) -> list[Op]:
        return [op for op in self.ops if tensor in op.reads]

    def upstream(self, ops: Iterable[Op]) -> set[Op]:
        """Returns these ops, and all whose floats reach them."""
        found, needed = set(ops), set[Tensor]()
        for op in reversed(self.ops):
            if op in found or needed.intersection(op.outputs):
                found.add(op)
                needed.update(op.reads)
        return found

    def finish(self) -> bytes:
        """Returns the file, without the tensors that nothing uses. The graph cannot be used afterwards."""
        model, named = self._model, self.inputs | self.outputs
        main, signature = model.subgraphs[0], model.signatureDefs[0]
        used = [*named.values(), *(tensor for op in self.ops for tensor in op.inputs + op.outputs if tensor)]
        places = {tensor: at for at, tensor in enumerate(dict.fromkeys(used))}
        # The converter's names list every op that it fused, and would take a tenth of a small file.
        names = {tensor: f"{op.kind.lower()}_{places[tensor]}" for op in self.ops for tensor in op.outputs}
        names |= {tensor: name for name, tensor in named.items()}
        buffers, codes, zeros = {b"": 0}, dict[tuple[str, int], int](), dict[Any, int]()

        for graph in model.subgraphs[1:]:
            for tensor in graph.tensors:
                tensor.buffer = buffers.setdefault(self._bytes_of(tensor), len(buffers))
            for op in graph.operators:
                op.opcodeIndex = codes.setdefault(self._code_of(op), len(codes))
        main.tensors = [_stored(one, names.get(one, f"constant_{at}"), buffers, zeros) for one, at in places.items()]
        main.operators = [copy(op.stored) for op in self.ops]
        for op, stored in zip(self.ops, main.operators, strict=True):
            stored.opcodeIndex, stored.debugMetadataIndex = codes.setdefault((op.kind, op.version), len(codes)), -1
            stored.inputs, stored.outputs = ([places.get(one, -1) for one in side] for side in (op.inputs, op.outputs))
            if op.kind == "TRANSPOSE_CONV":
                stored.inputs = [stored.inputs[at] for at in np.argsort(TRANSPOSED_ORDER)][: 4 if op.inputs[2] else 3]
        for entry in signature.inputs + signature.outputs:
            entry.tensorIndex = places[named[entry.name.decode()]]
        main.inputs, main.outputs = ([places[one] for one in side.values()] for side in (self.inputs, self.outputs))
        model.buffers, model.operatorCodes = [_Buffer(data) for data in buffers], [_code(*code) for code in codes]
        model.metadata = model.metadataBuffer = None  # They describe the float file.
        return bytes(flatbuffer_utils.convert_object_to_bytearray(model))

    def _read(self, tensor: Any) -> Tensor:
        shape = next((list(sizes) for sizes in (tensor.shapeSignature, tensor.shape) if sizes is not None), [])
        dtype, content = DTYPES[tensor.type], self._bytes_of(tensor)
        data = np.frombuffer(content, dtype).reshape(shape) if content else None
        return Tensor(shape, dtype, data, tensor.name.decode())

    def _bytes_of(self, tensor: Any) -> bytes:
        data = self._model.buffers[tensor.buffer].data
        return b"" if data is None else bytes(data)

    def _code_of(self, op: Any) -> tuple[str, int]:
        code = self._model.operatorCodes[op.opcodeIndex]
        return KINDS[max(code.builtinCode, code.deprecatedBuiltinCode)], code.version


def joined(links: Iterable[list[Tensor]]) -> list[list[Tensor]]:
    """Returns the groups that result from joining the tensors of each list."""
    groups: dict[Tensor, list[Tensor]] = {}
    for link in links:
        group = list(dict.fromkeys(member for tensor in link for member in groups.get(tensor, [tensor])))
        groups |= dict.fromkeys(group, group)
    return list({id(group): group for group in groups.values()}.values())


def _floats(tensors: list[Any]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor and tensor.dtype == "float32"]


def _stored(tensor: Tensor, name: str, buffers: dict[bytes, int], zeros: dict[Any, int]) -> Any:
    stored = schema.TensorT()
    stored.name, stored.type, stored.hasRank = name, getattr(schema.TensorType, tensor.dtype.upper()), True
    stored.shape = [abs(size) for size in tensor.shape]
    stored.shapeSignature = tensor.shape if -1 in tensor.shape else None
    stored.buffer = buffers.setdefault(b"" if tensor.data is None else tensor.data.tobytes(), len(buffers))
    stored.quantization = None if tensor.scale is None else _Quantization(tensor, zeros)
    return stored


def _code(kind: str, version: int) -> Any:
    code = schema.OperatorCodeT()
    code.builtinCode, code.version = getattr(schema.BuiltinOperator, kind), version
    code.deprecatedBuiltinCode = min(code.builtinCode, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return code


class _Buffer(schema.BufferT):
    """A constant's bytes, aligned as the schema asks and its Python code omits."""

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self.data = np.frombuffer(content, np.uint8) if content else None

    def Pack(self, builder: Any) -> int:
        builder.Prep(ALIGNMENT, 0 if self.data is None else self.data.size)
        return super().Pack(builder)


@dataclass
class _Quantization:
    """A tensor's scales. Equal lists of zero points are stored once, since each channel's takes eight bytes."""

    tensor: Tensor
    written: dict[Any, int]

    def Pack(self, builder: Any) -> int:
        scales = np.array(self.tensor.scale, np.float32).ravel()
        if (key := (len(scales), self.tensor.zero)) not in self.written:
            self.written[key] = builder.CreateNumpyVector(np.full(*key, np.int64))
        place = builder.CreateNumpyVector(scales)
        schema.QuantizationParametersStart(builder)
        schema.QuantizationParametersAddScale(builder, place)
        schema.QuantizationParametersAddZeroPoint(builder, self.written[key])
        schema.QuantizationParametersAddQuantizedDimension(builder, self.tensor.axis)
        return schema.QuantizationParametersEnd(builder)
