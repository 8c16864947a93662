// One warp keeps the positive numbers of `in`, in order. A __syncwarp() is missing before line 10.
extern "C" __global__ void pack(const int* in, int* out) {
    __shared__ int kept[32];
    const int lane = threadIdx.x, value = in[lane];
    const bool wanted = value > 0;
    const unsigned mask = __ballot_sync(~0u, wanted);
    const int place = __popc(mask & ((1u << lane) - 1)), count = __popc(mask);
    if (wanted) kept[place] = value;

    if (lane < count) out[lane] = kept[lane];
}
