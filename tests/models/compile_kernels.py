"""Compiles the Triton kernels with no GPU, and prints each one's shared memory. It needs the interpreter off."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from speechrepro.models.kernels import attention, tiled

TYPES = dict.fromkeys(("qkv", "table", "gates", "out", "branch"), "*fp16") | {"offsets": "*i32", "count": "i32"}
TYPES |= dict.fromkeys(("rows", "gain", "bias", "total", "wide"), "*fp32") | {"scale": "fp32", "eps": "fp32"}
ATTEND = {"ROW": 3104, "HEADS": 16, "HEAD": 64, "REACH": 1024, "QUERIES": attention.QUERIES, "KEYS": attention.KEYS}
NORMALISE = {"WIDTH": 768, "ROWS": 2, "COLUMNS": 1024, "GELU": True}

for capability in (80, 90):
    for kernel, constants in (
        (tiled._attend, ATTEND),
        (tiled._attend, ATTEND | {"table": None, "gates": None}),
        (tiled._normalise, NORMALISE),
        (tiled._normalise, NORMALISE | dict.fromkeys(("branch", "gain", "bias", "total", "wide"))),
    ):
        types = {name: "constexpr" if name in constants else TYPES[name] for name in kernel.arg_names}
        aligned = {(place,): [["tt.divisibility", 16]] for place, kind in enumerate(types.values()) if "*" in kind}
        options = {"num_warps": tiled.WARPS, "num_stages": tiled.STAGES}
        built = triton.compile(ASTSource(kernel, types, constants, aligned), GPUTarget("cuda", capability, 32), options)
        print(built.metadata.shared)
