"""C++ for HIP and CUDA callees that writes the same window as the PTX probes do."""

from __future__ import annotations

from collections.abc import Iterable

from ptxsplice.dump.layout import WARP
from ptxsplice.ir.model import Function
from ptxsplice.probes.sites import ProbeSite, Sites
from ptxsplice.probes.window import CHECK_FACTOR, MOST_VISITS, Area, Window, areas, d4r_slot

_COMMON = """\
// Probes into the window at byte {base} of the buffer whose address is at offset {pointer} of the
// kernel's parameters. Call each with that address and the site's words, once a pass.
#ifdef __AMDGCN__
#define PTXSPLICE_THREAD(axis) __builtin_amdgcn_workitem_id_##axis()
#define PTXSPLICE_BLOCK(axis) __builtin_amdgcn_workgroup_id_##axis()
#define PTXSPLICE_THREADS(axis) __builtin_amdgcn_workgroup_size_##axis()
#define PTXSPLICE_BLOCKS(axis) (__builtin_amdgcn_grid_size_##axis() / PTXSPLICE_THREADS(axis))
#define PTXSPLICE_PROBE static inline __attribute__((device))
#else
#define PTXSPLICE_THREAD(axis) threadIdx.axis
#define PTXSPLICE_BLOCK(axis) blockIdx.axis
#define PTXSPLICE_THREADS(axis) blockDim.axis
#define PTXSPLICE_BLOCKS(axis) gridDim.axis
#define PTXSPLICE_PROBE static inline __device__
#endif

// Whether this warp is stored; if so, its slot and this thread's lane.
PTXSPLICE_PROBE bool ptxsplice_probe_slot(unsigned& slot, unsigned& lane) {{
  const unsigned thread = (PTXSPLICE_THREAD(z) * PTXSPLICE_THREADS(y) + PTXSPLICE_THREAD(y))
      * PTXSPLICE_THREADS(x) + PTXSPLICE_THREAD(x);
{index}
  slot = (unsigned)index;
  lane = thread % 32;
  return index < {slots};
}}
"""
_FLAT_INDEX = """\
  const unsigned long long block = (PTXSPLICE_BLOCK(z) * 1ull * PTXSPLICE_BLOCKS(y)
      + PTXSPLICE_BLOCK(y)) * PTXSPLICE_BLOCKS(x) + PTXSPLICE_BLOCK(x);
  const unsigned threads = PTXSPLICE_THREADS(x) * PTXSPLICE_THREADS(y) * PTXSPLICE_THREADS(z);
  const unsigned long long index = block * ((threads + 31) / 32) + thread / 32;"""
_WEIGHTED_INDEX = """\
  const unsigned index = {}u * PTXSPLICE_BLOCK(x) + {}u * PTXSPLICE_BLOCK(y)
      + {}u * PTXSPLICE_THREAD(z);"""
_FUNCTION = """
PTXSPLICE_PROBE void ptxsplice_probe_{name}(void* pointer, const unsigned* words) {{
  unsigned slot, lane;
  if (!ptxsplice_probe_slot(slot, lane)) return;
{body}
}}
"""
_D4R_BODY = """\
  unsigned* record = (unsigned*)((char*)pointer + {records}ull + slot * {slot}ull) + lane * {words};
  for (int i = 0; i < {words}; ++i) record[i] = words[i];"""
_COUNTED_BODY = """\
  unsigned* counter = (unsigned*)((char*)pointer + {counters}ull) + slot * 32 + lane;
  unsigned visit = *counter - {mark}u;
  if (visit >= {most}u) visit = 0;  // the kernel was spliced without the code that resets it
  *counter = {mark}u + visit + 1;
  if (visit >= {visits}u) return;
  const unsigned number = visit * {lanes}u + slot * 32 + lane;
  unsigned* record = (unsigned*)((char*)pointer + {records}ull) + number * ({words}ull + 1);
  unsigned check = {mark}u + number;
  for (int i = 0; i < {words}; ++i) check = check * {factor}u + (record[i] = words[i]);
  record[{words}] = check;"""


def probe_functions(
    function: Function, phases: str | Iterable[str] | None, window: Window, policy: str = "dataflow"
) -> str:
    """`ptxsplice_probe_P17(pointer, words)` for each of the original's phases that is named.

    The phases decide the layout: name the same ones as for the PTX probes and for reading.
    """
    sites = Sites(function, policy).choose(phases)
    placed = areas(window, sites)
    index = _WEIGHTED_INDEX.format(*window.weights) if window.weights else _FLAT_INDEX
    common = _COMMON.format(index=index, **vars(window))
    return common + "".join(_function(site, placed[site.name], window) for site in sites)


def _function(site: ProbeSite, area: Area, window: Window) -> str:
    body = (_D4R_BODY if window.layout == "d4r" else _COUNTED_BODY).format(
        **area._asdict(),
        words=site.words,
        slot=d4r_slot(site.words),
        visits=window.visits,
        lanes=window.slots * WARP,
        most=MOST_VISITS,
        factor=CHECK_FACTOR,
    )
    return _FUNCTION.format(name=site.name.replace(".", "_"), body=body)
