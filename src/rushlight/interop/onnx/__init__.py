"""From our graph to an ONNX model.

`axes` traces a model at many sizes, and `aligned` lays those graphs over one another, so that every number in them is
seen at each size. `formulas` finds how a number follows from the sizes. `translation` applies the rules in `layers`,
`primitives`, `shapes` and `recurrent` to fill a `builder.Graph`, which `writing` alone turns into ONNX's own types.
"""
