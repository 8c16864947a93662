"""Bulk and tensor copies, tensor maps made on the device, and what blocks of a cluster exchange."""

import math

import numpy as np

from ptxsplice import ir
from ptxsplice.plan import Buffer, Launch, Plan, TensorMap
from ptxsplice.plan.device import TENSOR_ELEMENT_BYTES
from tests.emulator.generators.data import noise, result
from tests.emulator.generators.kernel import braced

TILE = 4096  # bytes of shared memory, which every kernel here fills first and stores last
MAP = ".param .align 64 .b8 map[128]"
COMPLETE = "mbarrier::complete_tx::bytes"
# Subnormals, infinities, NaNs, signed zeros and ties, as f32 and as pairs of 16-bit floats.
_ODD_WORDS = np.uint32(
    [
        *(0, 0x80000000, 1, 0x80000001, 0x007FFFFF, 0x00800000, 0x80400000, 0x00401000),
        *(0x7F800000, 0xFF800000, 0x7FC00001, 0xFF800001, 0x7F7FFFFF, 0x3F801000, 0x3F803000),
        *(0x7C00FC00, 0x7E017D00, 0x80010001, 0x03FF8400, 0x7F81FFC1, 0x7FF00000, 0xFFF80001, 5),
    ]
)


def words(seed, size):
    """Random bytes, of which half the words are odd floats."""
    data = noise(seed, size // 4, np.uint32)
    return np.where(data & 256, data, _ODD_WORDS[(data >> 9) % len(_ODD_WORDS)]).view(np.uint8)


def kernel(body, params=()):
    """128 threads; %first is the first, and %tile, %bar and %to are the tile, mbarrier and result.

    A block's result is its tile and then four words, of which the first says if the wait passed.
    """
    declared = ", ".join([".param .u64 fill", ".param .u64 out", *params])
    each = range(0, TILE, 2048)
    lines = [
        f".shared .align 1024 .b8 tile[{TILE}]; .shared .align 8 .b64 bar",
        ".reg .b32 %t, %tile, %bar, %s, %n, %rank, %r<8>; .reg .b16 %h<4>",
        ".reg .b64 %map, %from, %to, %d<4>; .reg .pred %first, %done, %p",
        "mov.u32 %t, %tid.x; mov.u32 %tile, tile; mov.u32 %bar, bar; mov.u32 %n, %ctaid.x",
        "mov.u32 %rank, %cluster_ctarank; setp.eq.u32 %first, %t, 0; setp.eq.u32 %done, 0, 0",
        "ld.param.u64 %from, [fill]; ld.param.u64 %to, [out]; mad.lo.u32 %s, %t, 16, %tile",
        f"mad.wide.u32 %d0, %n, {TILE}, %from; mad.wide.u32 %d0, %t, 16, %d0",
        f"mad.wide.u32 %to, %n, {TILE + 16}, %to",
        *(f"ld.v4.b32 {_FOUR}, [%d0+{at}]; st.shared.v4.b32 [%s+{at}], {_FOUR}" for at in each),
        "@%first mbarrier.init.shared.b64 [%bar], 1; fence.proxy.async",
        "barrier.cluster.arrive; barrier.cluster.wait",
        *body,
        "barrier.cluster.arrive; barrier.cluster.wait; mad.wide.u32 %d0, %t, 16, %to",
        *(f"ld.shared.v4.b32 {_FOUR}, [%s+{at}]; st.v4.b32 [%d0+{at}], {_FOUR}" for at in each),
        f"selp.u32 %n, 1, 0, %done; @%first st.u32 [%to+{TILE}], %n",
    ]
    head = f".version 8.7\n.target sm_90a\n.address_size 64\n.visible .entry k({declared}) {{\n"
    return ir.parse(head + "".join(f"{line};\n" for line in lines) + "}\n")


_FOUR = braced(["%r0", "%r1", "%r2", "%r3"])
_END_STORES = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0"
_MAP_ADDRESS = "mov.u64 %map, map; cvta.param.u64 %map, %map"


def waiting(size):
    """For so many bytes; it gives up, so that a wrong count shows in the result."""
    return (
        f"@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], {size}; mov.u32 %n, 0;\n"
        "AGAIN: mbarrier.test_wait.parity.acquire.cluster.shared.b64 %done, [%bar], 0;\n"
        "add.u32 %n, %n, 1; setp.lt.and.u32 %p, %n, 20000, !%done; @%p bra AGAIN"
    )


def plan(module, arguments, buffers=(), blocks=1, cluster=None, **more):
    """One launch for each list of further arguments, each with a result of its own."""
    size = blocks * (TILE + 16)
    memory = [Buffer("fill", data=words("fill", blocks * TILE)), *buffers]
    memory.append(result("out", "u8", len(arguments), size))
    launches = [
        Launch("k", blocks, 128, ["fill", f"out+{size * n}", *further], cluster=cluster)
        for n, further in enumerate(arguments)
    ]
    return Plan(module, memory, launches, **more)


def tensor_map(dtype, dims, box, options):
    """Rows are padded, so that a copy that runs past one shows."""
    fields = {**dict(options), "box": box or None}
    unit = fields.get("interleave") or TENSOR_ELEMENT_BYTES[dtype]
    strides = [-(-dims[0] * unit // 32) * 32 + 32]
    for extent in dims[1:]:
        strides.append(strides[-1] * extent + 32)
    buffer = Buffer("tensor", data=words("tensor", strides.pop() + 4096), output=True)
    return TensorMap("map", "tensor+64", dtype, dims, strides, **fields), buffer


def _corner(count, shifts=0):
    """The parameters, their loads, and the vectors of the coordinates and the im2col offsets."""
    params = [MAP, *(f".param .s32 c{n}" for n in range(count + shifts))]
    loads = [_MAP_ADDRESS, *(f"ld.param.s32 %r{n}, [c{n}]" for n in range(count + shifts))]
    loads += [f"cvt.u16.u32 %h{n}, %r{count + n}" for n in range(shifts)]
    vectors = [f"%r{n}" for n in range(count)], [f"%h{n}" for n in range(shifts)]
    return params, loads, *map(braced, vectors)


def _arguments(corners):
    return [["map", *({"s32": n} for n in corner)] for corner in corners]


def load(dtype, dims, box, corners, options=(), start=0):
    made, buffer = tensor_map(dtype, dims, box, options)
    params, loads, corner, shifts = _corner(len(dims), 0 if box else len(dims) - 2)
    copy = (
        f"@%first cp.async.bulk.tensor.{len(dims)}d.shared::cluster.global"
        f".{'tile' if box else 'im2col'}.{COMPLETE} [%tile+{start}], [%map, {corner}], [%bar]"
    )
    body = [*loads, copy + ("" if box else f", {shifts}"), waiting(made.layout.box_bytes)]
    return plan(kernel(body, params), _arguments(corners), [buffer], tensor_maps=[made])


def store(dtype, dims, box, corners, options=(), start=0, reduction=""):
    made, buffer = tensor_map(dtype, dims, box, options)
    params, loads, corner, _ = _corner(len(dims))
    copy = (
        f"@%first cp.{'reduce.' * bool(reduction)}async.bulk.tensor.{len(dims)}d.global.shared::cta"
        f"{reduction and '.' + reduction}.{'tile' if box else 'im2col_no_offs'}.bulk_group "
        f"[%map, {corner}], [%tile+{start}]"
    )
    module = kernel([*loads, copy, _END_STORES], params)
    return plan(module, _arguments(corners), [buffer], tensor_maps=[made])


def reduce(reduction, dtype):
    inner = 64 // TENSOR_ELEMENT_BYTES[dtype]
    return store(dtype, (inner + 3, 50), (inner, 48), [(0, 0), (inner, 9)], (), 0, reduction)


def bulk_reduce(reduction):
    copy = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{reduction} [%d1], [%tile], {TILE}"
    body = ["ld.param.u64 %d1, [target]", f"@%first {copy}", _END_STORES]
    target = Buffer("target", data=words("target", TILE), output=True)
    return plan(kernel(body, [".param .u64 target"]), [["target"]], [target])


def rows_by_lane():
    """Each of some lanes copies a row of its own length in, and then one out."""
    body = [
        "setp.lt.u32 %p, %t, 8; mad.lo.u32 %r4, %t, 16, 16; mad.lo.u32 %r5, %t, 256, %tile",
        "ld.param.u64 %d1, [target]; mad.wide.u32 %d1, %t, 144, %d1",
        f"@%p cp.async.bulk.shared::cluster.global.{COMPLETE} [%r5], [%d1], %r4, [%bar]",
        waiting(16 * 36),
        "setp.lt.u32 %p, %t, 8",
        "@%p cp.async.bulk.global.shared::cta.bulk_group [%d1+2048], [%r5+16], %r4",
        _END_STORES,
    ]
    target = Buffer("target", data=words("target", TILE), output=True)
    return plan(kernel(body, [".param .u64 target"]), [["target"]], [target])


_NEXT = (
    "add.u32 %r4, %rank, 1; mov.u32 %r5, %cluster_nctarank; rem.u32 %r4, %r4, %r5;"
    "mapa.shared::cluster.u32 %r5, %tile, %r4; mapa.shared::cluster.u32 %r6, %bar, %r4"
)


def to_next_block(reduction):
    """The first half of each block's tile goes to the second half of the next one's."""
    opcode = f"cp.{'reduce.' * bool(reduction)}async.bulk.shared::cluster.shared::cta.{COMPLETE}"
    copy = f"@%first {opcode}{reduction and '.' + reduction} [%r5+2048], [%tile], 2048, [%r6]"
    return plan(kernel([_NEXT, copy, waiting(2048)]), [[]], blocks=6, cluster=3)


def asynchronous(opcode, size, operand):
    body = [
        _NEXT,
        f"ld.shared.v4.b32 {_FOUR}, [%s]; mov.b64 %d1, {{%r0, %r1}}; mad.lo.u32 %r5, %t, 16, %r5",
        f"{opcode.replace('@', '.shared::cluster.' + COMPLETE)} [%r5+2048], {operand}, [%r6]",
        waiting(128 * size),
    ]
    return plan(kernel(body), [[]], blocks=4, cluster=2)


def multicast(mask, tensor):
    """The last block of each cluster of four sends to those of the mask."""
    made, buffer = tensor_map("u16", (70, 9), (32, 8), [("swizzle", 64)])
    form = f"shared::cluster.global.{COMPLETE}.multicast::cluster [%tile+512]"
    copy = f"cp.async.bulk.{form}, [%from+64], 512, [%bar], %h0"
    if tensor:
        copy = f"cp.async.bulk.tensor.2d.{form}, [%map, {{%r4, %r5}}], [%bar], %h0"
    body = [
        f"{_MAP_ADDRESS}; mov.b16 %h0, {mask}; mov.u32 %r4, 48; mov.u32 %r5, %clusterid.x",
        f"setp.eq.and.u32 %p, %rank, 3, %first; @%p {copy}",
        f"shr.u32 %r6, {mask}, %rank; and.b32 %r6, %r6, 1; mul.lo.u32 %r6, %r6, 512",
        waiting("%r6"),
    ]
    return plan(kernel(body, [MAP]), [["map"]], [buffer], 8, 4, tensor_maps=[made])


def replaced(from_host, type, changes, size):
    """A map is built in the tile, from zeros or from the host's; it is published, and used."""
    made, buffer = tensor_map("u8", (200, 12), (16, 2), ())
    scratch = Buffer("scratch", "u8", [256], pointers={128: "map"})
    replace = "@%first tensormap.replace.tile.{}.shared::cta.b1024.b{} [%tile], {}"
    body = [
        "ld.param.u64 %map, [scratch]; ld.param.u64 %d1, [tensor]; setp.lt.u32 %p, %t, 32",
        "mad.wide.u32 %d2, %t, 4, %map; mad.lo.u32 %r4, %t, 4, %tile; mov.u32 %r5, 0",
        f"@%p ld.global.u32 %r5, [%d2+{128 * from_host}]; @%p st.shared.u32 [%r4], %r5; bar.sync 0",
        replace.format("global_address", 64, "%d1"),
        replace.format("elemtype", 32, type),
        *(replace.format(field, 64 if "l_s" in field else 32, value) for field, value in changes),
        "bar.sync 0; @%p tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu"
        ".sync.aligned [%map], [%tile], 128",
        "@%p fence.proxy.tensormap::generic.acquire.gpu [%map], 128; bar.sync 0",
        "@%p st.shared.u32 [%r4], 0; mov.u32 %r4, 16; mov.u32 %r5, -1",
        f"@%first cp.async.bulk.tensor.2d.shared::cluster.global.{COMPLETE} "
        "[%tile+1024], [%map, {%r4, %r5}], [%bar]",
        waiting(size),
    ]
    module = kernel(body, [".param .u64 scratch", ".param .u64 tensor"])
    return plan(module, [["scratch", "tensor+32"]], [buffer, scratch], tensor_maps=[made])


def atomic_sums(space):
    """Doubles, with NaNs on both sides."""
    place = "%d1" if space == "global" else "%s"
    body = [
        "ld.param.u64 %d1, [target]; mad.wide.u32 %d1, %t, 8, %d1; ld.shared.b64 %d2, [%s+8]",
        f"atom.{space}.add.f64 %d3, [{place}], %d2; ld.shared.b64 %d2, [%s+2056]",
        f"red.{space}.add.f64 [{place}], %d2",
    ]
    target = Buffer("target", data=words("target", 1024), output=True)
    return plan(kernel(body, [".param .u64 target"]), [["target"]], [target])


def own_block(rank):
    """A plain shared load whose address has the rank of block 0, or of the next block."""
    body = [_NEXT, f"mapa.shared::cluster.u32 %r5, %s, {rank}; ld.shared.u32 %r0, [%r5]"]
    return plan(kernel([*body, "st.shared.u32 [%s+2048], %r0"]), [[]], blocks=2, cluster=2)


def identities(cluster):
    """The special registers and the addresses of a cluster with three dimensions."""
    axes = ("ctaid", "clusterid", "nclusterid", "cluster_ctaid", "cluster_nctaid")
    names = [f"%{name}.{axis}" for name in axes for axis in "xyz"]
    names += ["%cluster_ctarank", "%cluster_nctarank"]
    steps = [f"mov.u32 %r0, {name}" for name in names]
    steps += [
        "mov.u32 %r1, word; getctarank.shared::cluster.u32 %r0, %r1",
        "shr.u32 %r0, %r1, 24",
        "mov.u32 %r2, %cluster_nctarank; sub.u32 %r2, %r2, 1; cvta.shared.u64 %d1, word;"
        "mapa.u64 %d1, %d1, %r2; getctarank.u64 %r0, %d1",
        "isspacep.shared::cluster %p, %d1; selp.u32 %r0, 1, 0, %p",
        "isspacep.shared %p, %d1; selp.u32 %r0, 1, 0, %p",
        "mov.pred %p, %is_explicit_cluster; selp.u32 %r0, 1, 0, %p",
        "st.shared.u32 [word], %n; barrier.cluster.arrive; barrier.cluster.wait; ld.u32 %r0, [%d1];"
        "barrier.cluster.arrive; barrier.cluster.wait",
    ]
    text = (
        ".version 8.7\n.target sm_90a\n.address_size 64\n.visible .entry k(.param .u64 out) {\n"
        ".shared .b32 word; .reg .b32 %n, %r<4>; .reg .b64 %d<2>; .reg .pred %p;\n"
        "mov.u32 %r0, %ctaid.z; mov.u32 %r1, %ctaid.y; mov.u32 %r2, %ctaid.x;\n"
        "mad.lo.u32 %n, %r0, 4, %r1; mad.lo.u32 %n, %n, 4, %r2; ld.param.u64 %d0, [out];\n"
        f"mad.wide.u32 %d0, %n, {4 * len(steps)}, %d0;\n"
        + "".join(f"{step}; st.u32 [%d0+{4 * n}], %r0;\n" for n, step in enumerate(steps))
    )
    launch = Launch("k", (4, 4, 2), 1, ["out"], cluster=cluster)
    return Plan(ir.parse(text + "}"), [result("out", "u32", 32, len(steps))], [launch])


def _corners(dtype, dims, box, negative):
    """At the start, across each end, and outside; the innermost is a multiple of 16 bytes."""
    unit = 16 // TENSOR_ELEMENT_BYTES[dtype]
    last = ((dims[0] - 1) // unit * unit, *(extent - 1 for extent in dims[1:]))
    corners = [(0,) * len(dims), last, (unit, *(n % 2 for n in range(1, len(dims))))]
    corners.append((last[0] + unit, *last[1:]))
    return corners + [(-unit, *(1 - extent for extent in box[1:]))] * negative


def _tiled():
    shapes = [
        ("u8", (77,), (48,)),
        ("f64", (9, 11), (4, 5)),
        ("f16", (37, 5, 4), (16, 3, 2)),
        ("s32", (9, 3, 4, 3), (8, 2, 3, 2)),
        ("u16", (19, 3, 2, 3, 3), (16, 2, 2, 3, 2)),
    ]
    for dtype, dims, box in shapes:
        steps = (1, 2, 3, 1, 2)[: len(dims)]
        for options in (), (("element_strides", steps),), (("swizzle", 64),):
            yield dtype, dims, box, options, 0
    for swizzle in (32, 64, 128):
        for inner in (n for n in (16, 32, 48, 64, 96, 128) if n <= swizzle):
            yield "u16", (75, 23), (inner // 2, 19), (("swizzle", swizzle),), 128 * (inner // 32)
    for step in (2, 3, 8):
        yield "u32", (45, 23), (32, 17), (("element_strides", (step, step)),), 0


def _im2col():
    def options(lower, upper, channels, pixels, **more):
        fields = {"lower_corner": lower, "upper_corner": upper, "channels": channels}
        return tuple({**fields, "pixels": pixels, **more}.items())

    three, four, five = (21, 9, 3), (21, 5, 4, 3), (13, 4, 3, 3, 2)
    yield three, [(0, -1, 0, 0), (16, 4, 1, 2)], options((-1,), (-1,), 16, 20)
    yield (
        three,
        [(0, -3, 0, 1), (8, 0, 1, 0)],
        options((-3,), (2,), 8, 30, element_strides=(1, 3, 1)),
    )
    yield three, [(0, 2, 0, 1), (0, 3, 0, 0)], options((2,), (-2,), 8, 9, element_strides=(1, 2, 2))
    padded = [(0, -1, -1, 0, 0, 0), (16, 2, 1, 1, 2, 1), (0, 3, 2, 2, 1, 2)]
    yield four, padded, options((-1, -1), (-1, -1), 16, 40)
    yield four, padded, options((-1, -2), (0, 1), 64, 24, swizzle=128, fill="nan")
    yield (
        four,
        padded,
        options((-1, -1), (-1, -1), 16, 33, swizzle=64, element_strides=(1, 2, 3, 1)),
    )
    yield four, [(0, 0, 0, 0, 0, 0), (8, 3, 2, 0, 0, 0)], options((0, 0), (0, 0), 8, 200)
    deep = [(0, -1, 0, -2, 0, 0, 0, 0), (8, 1, 1, 0, 1, 2, 0, 1)]
    yield five, deep, options((-1, 0, -2), (0, -1, 1), 8, 100)
    yield five, deep, options((-1, 0, -2), (0, -1, 1), 8, 50, element_strides=(1, 2, 1, 2, 1))


def forms():
    for dtype, dims, box, options, start in _tiled():
        yield load, dtype, dims, box, _corners(dtype, dims, box, True), options, start
        yield store, dtype, dims, box, _corners(dtype, dims, box, False), options, start
    for dtype in ("f16", "bf16", "f32", "f64", "f32_ftz", "tf32", "tf32_ftz"):
        dims, box = (61, 9), (256 // TENSOR_ELEMENT_BYTES[dtype], 10)
        yield load, dtype, dims, box, _corners(dtype, dims, box, True), (("fill", "nan"),)
        yield store, dtype, dims, box, [(0, 0)]
    for dims, corners, options in _im2col():
        yield load, "f16", dims, (), corners, options
    for dims, corners in ((21, 9, 3), [(8, 2, 0)]), ((21, 5, 4, 3), [(0, 0, 0, 0), (16, 3, 2, 2)]):
        options = ("channels", 16), ("pixels", 19), ("swizzle", 32)
        yield store, "f16", dims, (), corners, options
        yield store, "f16", dims, (), corners, options, 0, "add"
    for interleave, swizzle in (16, 0), (16, 64), (32, 32):
        options = ("interleave", interleave), ("swizzle", swizzle)
        corners = [(0, 0, 0), (3, 1, 1), (9, 4, 2)]
        for box in (8, 3, 2), (16, 2, 2):
            yield load, "u16", (11, 5, 3), box, [*corners, (-2, -1, 0)], options
        yield store, "u16", (11, 5, 3), (8, 3, 2), corners, options
        yield (
            load,
            "u32",
            (11, 5, 3),
            (8, 3, 2),
            corners,
            (*options, ("element_strides", (2, 2, 1))),
        )
    for dims, box in ((5, 4, 3, 3), (8, 3, 2, 2)), ((5, 3, 3, 2, 2), (8, 2, 3, 2, 2)):
        corners = [(0,) * len(dims), (-2, 2, *(1,) * (len(dims) - 2))]
        yield load, "f16", dims, box, corners, (("interleave", 16), ("fill", "nan"))
    for dims, corner in ((5, 3, 2), (1, 1, 0, 1)), ((5, 4, 3, 2), (1, 2, 1, 0, 1, 0)):
        for size in 16, 32:
            options = ("interleave", size), ("swizzle", size & 32), ("channels", size // 2)
            yield load, "f16", dims, (), [corner], (*options, ("pixels", 12))
    integers, halves = ("u32", "s32", "u64"), ("f16", "bf16")
    tensor_types = {
        "add": (*integers, *halves, "f32", "f32_ftz", "tf32", "tf32_ftz", "f64", "s64", "u16"),
        "min": (*integers, *halves, "s64", "f32"),
        "max": (*integers, *halves, "s64", "f64"),
        "inc": ("u32", "s32"),
        "dec": ("u32",),
        "and": (*integers, "s64"),
        "or": (*integers, "f32"),
        "xor": (*integers, "u8"),
    }
    yield from ((reduce, name, dtype) for name, types in tensor_types.items() for dtype in types)
    whole = [f"{name}.{type}" for name in ("add", "min", "max") for type in integers]
    whole += ["inc.u32", "dec.u32", "and.b32", "or.b32", "xor.b32"]
    floats = [f"{name}.{type}" for name in ("add.noftz", "min", "max") for type in halves]
    for reduction in (*whole, *floats, "add.f32", "add.f64", "min.s64", "xor.b64"):
        yield bulk_reduce, reduction
    yield (rows_by_lane,)
    for reduction in ("", "add.u64", "min.s32", "inc.u32", "xor.b32"):
        yield to_next_block, reduction
    yield asynchronous, "st.async@.b32", 4, "%r0"
    yield asynchronous, "st.async@.b64", 8, "%d1"
    yield asynchronous, "st.async@.v4.b32", 16, _FOUR
    yield asynchronous, "red.async.relaxed.cluster@.add.u64", 8, "%d1"
    yield asynchronous, "red.async.relaxed.cluster@.max.s32", 4, "%r0"
    yield from ((multicast, mask, tensor) for mask in (15, 5) for tensor in (False, True))
    shape = ("rank", 1), ("global_dim", "0, 41"), ("global_dim", "1, 6")
    shape += ("global_stride", "0, 352"), ("box_dim", "0, 16"), ("box_dim", "1, 5")
    shape += ("element_stride", "0, 1"), ("element_stride", "1, 2")
    for type, width in enumerate((1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2, 4, 4)):
        more = ("swizzle_mode", int(math.log2(width))), ("fill_mode", int(type > 5))
        yield replaced, type % 2, type, (*shape, *more), 48 * width
    for cluster in None, (1, 1, 1), (2, 2, 2), (1, 4, 1), (4, 2, 2):
        yield identities, cluster
    yield from ((atomic_sums, space) for space in ("global", "shared"))
    # The card refuses each of these.
    yield from ((own_block, rank) for rank in ("0", "%r4"))
    yield load, "u16", (75, 23), (16, 4), [(3, 0)]
    yield store, "u16", (75, 23), (16, 4), [(3, 0)]
    yield store, "u16", (75, 23), (16, 4), [(-8, 0)]
    yield store, "u16", (75, 23), (16, 4), [(0, -1)]
    yield store, "u32", (75, 23), (16, 4), [(0, -1)], (), 0, "add"
    yield load, "u16", (75, 23), (16, 4), [(0, 0)], (), 64
    yield replaced, 1, 2, (*shape, ("rank", 2)), 192
    yield replaced, 1, 2, (*shape, ("swizzle_mode", 1)), 192
    yield replaced, 1, 0, (*shape, ("box_dim", "0, 24")), 72
    yield replaced, 1, 2, (*shape, ("fill_mode", 1)), 192
    outside = ("lower_corner", (-1,)), ("upper_corner", (-1,)), ("channels", 8), ("pixels", 20)
    yield load, "f16", (21, 9, 3), (), [(0, -3, 0, 0)], outside
    yield load, "f16", (21, 9, 3), (), [(0, 8, 0, 0)], outside
    yield store, "f16", (21, 9, 3), (), [(0, 0, 0)], outside
