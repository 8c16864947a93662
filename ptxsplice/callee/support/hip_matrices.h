// ---- The HIP side of gemm ----
// Tiles keep NVIDIA's layout, which the code around them relies on. So gemm fetches each factor
// from other lanes into WMMA's layout, and brings the sums back.

namespace ptxsplice {

// The register with k-words 4 * step to 4 * step + 3 of eight rows of A, or eight columns of B.
template <typename Matrix>
PTXSPLICE_INLINE typename Matrix::word factor(const Matrix& tile, int eight, int step) {
    constexpr bool is_a = Matrix::operand == 'a';
    constexpr int halves = is_a ? Matrix::piece_rows / 8 : 1, steps = Matrix::piece_registers / halves;
    constexpr int lines = is_a ? Matrix::rows : Matrix::columns, pieces = is_a ? Matrix::across : Matrix::down;
    if (8 * eight >= lines || step >= pieces * steps) return {};
    const int piece = eight / halves * pieces + step / steps;
    return tile[piece * Matrix::piece_registers + step % steps * halves + eight % halves];
}

// Adds to one of a lane's two neighbouring sums in a block of eight rows and columns.
template <typename Saturation, typename D, typename Value>
PTXSPLICE_INLINE void accumulate(D& d, int down, int across, int element, Value value) {
    constexpr int halves = D::piece_rows / 8, run = 2 / D::elements;
    if (8 * down >= D::rows || 8 * across >= D::columns) return;
    auto& word = d[(down / halves * D::across + across) * D::piece_registers + down % halves * run + element / D::elements];
    if constexpr (D::elements == 2) {
        auto pair = as<Native<_Float16, 2>>(word);
        pair[element] = float(pair[element]) + value;
        word = as<f16x2>(pair);
    } else if constexpr (Same<Saturation, satfinite>::value) {
        const i64 sum = i64(int(word)) + value;
        word = sum == int(sum) ? sum : sum < 0 ? 0x80000000 : 0x7fffffff;
    } else {
        word += value;
    }
}

#ifdef __GFX12__
#define PTXSPLICE_WMMA(name) __builtin_amdgcn_wmma_##name##_w32_gfx12
constexpr int wmma_halves = 2;  // each half of the wave supplies half of k
#else
#define PTXSPLICE_WMMA(name) __builtin_amdgcn_wmma_##name##_w32
constexpr int wmma_halves = 1;  // both supply all of it
#endif

// Sixteen elements of k for one of sixteen lines. The order of k is free, if A and B agree on it.
template <typename Matrix>
PTXSPLICE_INLINE auto wmma_factor(const Matrix& tile, int sixteen, int k, u32 line) {
    constexpr int steps = Matrix::bits / 8, words = 4 / wmma_halves;  // of a step, for this lane
    const u32 first = line % 8 * 4 + lane_id() / 16 * words % 4;
    Native<u32, steps * words> found;
    EACH(step, steps) EACH(i, words) {
        const u32 upper = from_lane(as<u32>(factor(tile, 2 * sixteen, k * steps + step)), first + i);
        const u32 lower = from_lane(as<u32>(factor(tile, 2 * sixteen + 1, k * steps + step)), first + i);
        found[step * words + i] = line < 8 ? upper : lower;
    }
#ifndef __GFX12__  // RDNA3 has no fp8, and f16 holds it exactly
    using Element = typename Matrix::element;
    if constexpr (Same<Element, e4m3>::value || Same<Element, e5m2>::value) {
        Native<u32, 8> wide;
        EACH(i, 8) wide[i] = widen_fp8<Element>(found[i / 2] << i % 2 * 8);
        return wide;
    } else
#endif
    return found;
}

template <typename X, typename Y, typename Words, typename Sums>
PTXSPLICE_INLINE Sums wmma(Words x, Words y, Sums sums) {
    constexpr int count = sizeof x / 4;
    const auto p = as<Native<int, count>>(x), q = as<Native<int, count>>(y);
    if constexpr (Same<Sums, Native<int, 8>>::value) {
        return PTXSPLICE_WMMA(i32_16x16x16_iu8)(Same<X, signed8>::value, p, Same<Y, signed8>::value, q, sums, false);
    } else if constexpr (Same<X, bf16>::value) {
        return PTXSPLICE_WMMA(f32_16x16x16_bf16)(as<Native<short, 2 * count>>(x), as<Native<short, 2 * count>>(y), sums);
    } else if constexpr (count > 2) {
        return PTXSPLICE_WMMA(f32_16x16x16_f16)(as<Native<_Float16, 2 * count>>(x), as<Native<_Float16, 2 * count>>(y), sums);
    }
#ifdef __GFX12__
    else if constexpr (Same<X, e4m3>::value && Same<Y, e4m3>::value) return PTXSPLICE_WMMA(f32_16x16x16_fp8_fp8)(p, q, sums);
    else if constexpr (Same<X, e4m3>::value) return PTXSPLICE_WMMA(f32_16x16x16_fp8_bf8)(p, q, sums);
    else if constexpr (Same<Y, e4m3>::value) return PTXSPLICE_WMMA(f32_16x16x16_bf8_fp8)(p, q, sums);
    else return PTXSPLICE_WMMA(f32_16x16x16_bf8_bf8)(p, q, sums);
#endif
}

// WMMA computes the transpose, so that a lane gets eight sums of one row. Its columns are ordered
// so that those are the four each of two lanes of the tile.
template <typename Saturation, int DEPTH, typename D, typename A, typename B>
PTXSPLICE_INLINE void gemm_on_wmma(D& d, const A& a, const B& b, int first) {
    using Sum = typename Either<Same<typename D::element, s32>::value, int, float>::type;
    constexpr int down = (D::rows + 15) / 16, across = (D::columns + 15) / 16;
    const u32 lane = lane_id(), line = lane % 16;
    const u32 half = wmma_halves == 2 ? line / 8 : line % 2, sum = wmma_halves == 2 ? line % 8 : line / 2;
    const u32 column = 4 * half + sum % 2 * 2 + sum / 2 % 2 + sum / 4 * 8;
    decltype(wmma_factor(a, 0, 0, 0)) rows[down][DEPTH], columns[DEPTH];
    EACH(m, down) EACH(k, DEPTH) rows[m][k] = wmma_factor(a, m, first + k, line);
    EACH(n, across) {
        EACH(k, DEPTH) columns[k] = wmma_factor(b, n, first + k, column);
        EACH(m, down) {
            Native<Sum, 8> sums = {};
            EACH(k, DEPTH) sums = wmma<typename B::element, typename A::element>(columns[k], rows[m][k], sums);
            // In each of two exchanges, even lanes read one half of the rows and odd lanes the other.
            const bool odd = lane % 2, lower = line >= 8;
            const u32 from = lane / 2 % 2 * 16 + lane / 4;
            EACH(i, 4) {
                const Sum for_even = sums[2 * i], for_odd = sums[2 * i + 1];
                const Sum own = from_lane(lower ? for_odd : for_even, from + 8 * odd);
                const Sum other = from_lane(lower ? for_even : for_odd, from + 8 * !odd);
                accumulate<Saturation>(d, 2 * m, 2 * n + i / 2, i % 2, odd ? other : own);
                accumulate<Saturation>(d, 2 * m + 1, 2 * n + i / 2, i % 2, odd ? own : other);
            }
        }
    }
}

// For tf32, f64 and 4-bit integers: each lane works out its own sums.
template <typename Saturation, int DEPTH, typename D, typename A, typename B>
PTXSPLICE_INLINE void gemm_on_lanes(D& d, const A& a, const B& b, int first) {
    using Left = typename A::element;
    using Right = typename B::element;
    using Word = typename Left::word;
    const u32 lane = lane_id();
    EACH(m, D::rows / 8) EACH(n, D::columns / 8) EACH(element, 2) {
        typename Left::value sum = 0;
        EACH(w, DEPTH / A::elements) {
            const int k = first / A::elements + w;
            const Word x = as<Word>(from_lane(factor(a, m, k / 4), lane / 4 * 4 + k % 4));
            const Word y = as<Word>(from_lane(factor(b, n, k / 4), (lane % 4 * 2 + element) * 4 + k % 4));
            EACH(i, A::elements) sum += Left::get(x, i) * Right::get(y, i);
        }
        accumulate<Saturation>(d, m, n, element, sum);
    }
}

template <typename Saturation, typename D, typename A, typename B>
PTXSPLICE_INLINE void gemm_of_mma(D& d, const A& a, const B& b) {
    constexpr int depth = Same<Saturation, satfinite>::value ? int(A::unit::k) : int(A::columns);
    EACH(part, A::columns / depth) {
        if constexpr (A::bits == 8 || A::bits == 16) gemm_on_wmma<Saturation, (depth + 15) / 16>(d, a, b, part * depth / 16);
        else gemm_on_lanes<Saturation, depth>(d, a, b, part * depth);
    }
}

}  // namespace ptxsplice
