"""The driver's functions that the agent watches, by CUPTI's numbers for them."""

from __future__ import annotations

import enum


class Role(enum.IntEnum):
    """What the agent does at a call: `enum role` of agent.c."""

    BEFORE = 1  # it stops on entry
    AFTER = 2  # it stops on exit
    LAUNCH = 3
    LAUNCH_EX = 4
    GRAPH_LAUNCH = 5
    FUNCTION = 6


# These change an instantiated graph in ways that a copy of it does not follow.
GRAPH_EDITS = {
    "cuGraphExecMemcpyNodeSetParams": 562,
    "cuGraphExecMemsetNodeSetParams": 563,
    "cuGraphExecHostNodeSetParams": 564,
    "cuGraphExecEventRecordNodeSetEvent": 595,
    "cuGraphExecEventWaitNodeSetEvent": 596,
    "cuGraphExecExternalSemaphoresSignalNodeSetParams": 624,
    "cuGraphExecExternalSemaphoresWaitNodeSetParams": 625,
    "cuGraphExecBatchMemOpNodeSetParams": 672,
}
_BY_ROLE = {
    Role.LAUNCH: {
        "cuLaunchKernel": 307,
        "cuLaunchKernel_ptsz": 442,
        "cuLaunchCooperativeKernel": 477,
        "cuLaunchCooperativeKernel_ptsz": 478,
    },
    Role.LAUNCH_EX: {"cuLaunchKernelEx": 652, "cuLaunchKernelEx_ptsz": 653},
    Role.GRAPH_LAUNCH: {"cuGraphLaunch": 514, "cuGraphLaunch_ptsz": 515},
    Role.FUNCTION: {"cuKernelGetFunction": 683},
    Role.AFTER: {
        "cuModuleLoad": 18,
        "cuModuleLoadData": 19,
        "cuModuleLoadDataEx": 20,
        "cuModuleLoadFatBinary": 21,
        "cuLibraryLoadData": 678,
        "cuLibraryLoadFromFile": 679,
        "cuLibraryGetModule": 682,
        "cuLinkAddData_v2": 382,
        "cuLinkAddFile_v2": 383,
        "cuLinkComplete": 365,
        "cuGraphNodeSetEnabled": 650,
        **GRAPH_EDITS,
    },
    Role.BEFORE: {
        "cuModuleUnload": 22,
        "cuLibraryUnload": 680,
        "cuLinkDestroy": 366,
        "cuStreamBeginCapture": 495,
        "cuStreamBeginCapture_ptsz": 496,
        "cuStreamBeginCapture_v2": 539,
        "cuStreamBeginCapture_v2_ptsz": 540,
        "cuStreamBeginCaptureToGraph": 720,
        "cuStreamBeginCaptureToGraph_ptsz": 721,
        "cuStreamEndCapture": 497,
        "cuStreamEndCapture_ptsz": 498,
        "cuGraphInstantiate": 513,
        "cuGraphInstantiate_v2": 578,
        "cuGraphInstantiateWithFlags": 643,
        "cuGraphInstantiateWithParams": 656,
        "cuGraphInstantiateWithParams_ptsz": 657,
        "cuGraphExecUpdate": 561,
        "cuGraphExecUpdate_v2": 696,
        "cuGraphExecKernelNodeSetParams": 538,
        "cuGraphExecKernelNodeSetParams_v2": 692,
        "cuGraphExecNodeSetParams": 714,
        "cuGraphExecChildGraphNodeSetParams": 586,
        "cuGraphExecDestroy": 516,
    },
}
NAMES = {number: name for numbers in _BY_ROLE.values() for name, number in numbers.items()}
ROLES = {number: role for role, numbers in _BY_ROLE.items() for number in numbers.values()}
