"""Tuning the C++ that Inductor writes for a CPU. Code of any other shape is left as it is."""

import re
from pathlib import Path

_VECTORS = Path(__file__).with_name("vectors.h").read_text()
_INCLUDE = "#include <torch/csrc/inductor/cpp_prefix.h>\n"

_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
LANES, TILE_LANES = 4, 2  # a backward formula has more values to keep in registers
CACHE_LINE = 16  # floats
FEWEST_BLOCKS = 16  # to fetch ahead; with fewer, the next is too often another thread's
LONGEST = 200  # statements; more give the processor enough to do at once, and would be slow to compile

# An innermost loop, whose body starts with the statements for a whole vector.
_LOOP = re.compile(
    r"(?P<pragma>#pragma [^\n]*\n *)?"
    r"for\(int64_t (?P<index>x\d+)=static_cast<int64_t>\(0L\); (?P=index)<(?P<size>[^;\n]+); "
    r"(?P=index)\+=static_cast<int64_t>\((?P<step>\d+)L\)\)\n"
    r"(?P<body>(?P<indent> *)\{\n *\{\n *if\((?P<is_whole>C10_LIKELY[^\n]*)\)\n"
    r" *\{\n(?P<statements>(?:[^\n{}]*;\n)+) *\}\n.*?\n(?P=indent)\}\n)",
    re.DOTALL,
)
# The loop over a tile's rows, in a backward kernel that sums each channel.
_TILE = re.compile(
    r"for \(long (?P<index>x\d+_inner) = 0; (?P=index) < static_cast<int64_t>\((?P<size>\d+)\); (?P=index)\+\+\)\n"
    r" *\{\n(?P<statements>(?:[^\n{}]*;\n)+) *\}\n"
)
# There, x0 counts blocks, x1 channels and x2 + x2_inner rows.
_LOOP_SIZE = re.compile(r"; (x\d)<([^;]+); ")
_LARGE_ACCESS = re.compile(r"(\w+_ptr\d+) \+ static_cast<int64_t>\(([\w +*]*\bx2_inner\b[\w +*]*)\)")
_ALL_STEPS = "int64_t {index} = 0; const int64_t end = {size};"

# The steps that OpenMP's static schedule gives a thread, so that sums keep their order.
_OWN_STEPS = """const int64_t steps = ({size} + {step} - 1) / {step};
const int64_t threads = omp_get_num_threads(), thread = omp_get_thread_num();
const int64_t share = steps / threads, spare = steps % threads;
int64_t {index} = {step} * (thread * share + std::min(thread, spare));
const int64_t end = std::min<int64_t>({size}, {index} + {step} * (share + (thread < spare)));"""

_INTERLEAVED = """{{
{steps}
for (; {index} + {stride} <= end && {is_whole}; {index} += {stride}) {{
{interleaved}
}}
for (; {index} < end; {index} += {step})
{body}}}
"""


def tune(source: str) -> str:
    if _INCLUDE not in source or "at::vec::" not in source:
        return source
    source = re.sub(r"\b(tmp\d+)\.(exp|expm1|log|log1p)\(\)", r"fusion::\2(\1)", source)
    source = re.sub(r"\b(tmp\d+)\.pow\((tmp\d+)\)", r"fusion::pow(\1, \2)", source)
    source = re.sub(r"at::vec::(maximum|minimum)\((tmp\d+, tmp\d+)\)", r"fusion::\1(\2)", source)
    source = re.sub(
        r"decltype\(tmp\d+\)::blendv\((?=tmp\d+, tmp\d+, inductor_vec_mask_cast<)", "fusion::blend(", source
    )
    source = re.sub(r"(VecMask<float,1>)\((tmp\d+) ([<>]=?) (tmp\d+)\)", _comparison, source)
    if "collapse(" not in source:  # that clause needs its loops as they are
        source = _LOOP.sub(_interleave, source)
    source = _TILE.sub(_interleave_tile, source)
    return source.replace(_INCLUDE, _INCLUDE + _VECTORS)


def _comparison(match: re.Match[str]) -> str:
    mask, left, sign, right = match.groups()
    return f"{mask}(fusion::{_COMPARISONS[sign]}({left}, {right}))"


def _interleave(loop: re.Match[str]) -> str:
    step, pragma = int(loop["step"]), (loop["pragma"] or "").strip()
    interleaved = _in_lanes(loop["statements"], loop["index"], step, LANES)
    if pragma not in ("", "#pragma omp for") or not interleaved:
        return loop[0]
    parts = loop.groupdict()
    steps = (_OWN_STEPS if pragma else _ALL_STEPS).format(**parts)
    code = _INTERLEAVED.format(steps=steps, stride=LANES * step, interleaved=interleaved, **parts)
    return f"{code}#pragma omp barrier\n" if pragma else code


def _interleave_tile(loop: re.Match[str]) -> str:
    index, size = loop["index"], int(loop["size"])
    interleaved = _in_lanes(loop["statements"], index, 1, TILE_LANES)
    if size % TILE_LANES or not interleaved:
        return loop[0]
    body = _prefetches(loop) + interleaved
    return f"for (long {index} = 0; {index} < {size}; {index} += {TILE_LANES}) {{\n{body}\n}}\n"


def _prefetches(tile: re.Match[str]) -> str:
    """A block is read by columns, which the processor can't foresee. So the next one is fetched meanwhile, in order."""
    if tile["index"] != "x2_inner":
        return ""
    sizes, vector = dict(_LOOP_SIZE.findall(tile.string, 0, tile.start())), int(tile["size"])
    done = f"x1 * {sizes['x2']} + (x2 + x2_inner) * {vector}"  # elements of this block
    calls = []
    for pointer, place in dict.fromkeys(_LARGE_ACCESS.findall(tile["statements"])):
        next_block = re.sub(r"\bx[12]\w*", "0", place).replace("x0", "(x0 + 1)")
        for line in range(0, TILE_LANES * vector, CACHE_LINE):
            calls.append(f"fusion::prefetch({pointer} + {next_block} + {done} + {line});\n")
    return f"if ({sizes['x0']} >= {FEWEST_BLOCKS}) {{\n{''.join(calls)}}}\n"


def _in_lanes(body: str, index: str, step: int, lanes: int) -> str | None:
    """Several steps of a loop at once. A formula is one long chain, in which each link waits for the last."""
    statements = [each.strip() for each in body.splitlines()]
    independent = re.compile(rf"auto tmp\d+ = |tmp\d+\.store\(.*\b{index}\b|tmp_acc\d+_vec(_local)? = ")
    if len(statements) > LONGEST or not all(map(independent.match, statements)):
        return None
    declared = set(re.findall(r"auto (tmp\d+) = ", body))  # any other is a buffer that the lanes share

    def in_lane(statement: str, lane: int) -> str:
        renamed = re.sub(r"\btmp\d+\b", lambda name: f"{name[0]}_{lane}" if name[0] in declared else name[0], statement)
        return re.sub(rf"\b{index}\b", f"({index} + {lane * step})", renamed)

    return "\n".join(in_lane(each, lane) for each in statements for lane in range(lanes))
