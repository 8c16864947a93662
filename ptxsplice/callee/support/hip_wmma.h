// ---- The HIP side of nvcuda::wmma ----
// A Wmma tile has the layout that it has on sm_80 and later: each piece is a few pieces of mma.
// m8n32 is the transpose of m32n8, with A and B exchanged.

namespace ptxsplice {

template <typename Matrix>
struct MmaView {
    using Unit = typename Matrix::unit;
    enum : int {
        turned = Unit::m == 8 && Unit::n > 8,
        operand = !turned || Matrix::operand == 'c' ? int(Matrix::operand) : 'a' + 'b' - Matrix::operand,
        rows = turned ? int(Matrix::piece_columns) : int(Matrix::piece_rows),
        columns = turned ? int(Matrix::piece_rows) : int(Matrix::piece_columns),
    };
    using Part = Mma<Unit::m == 8 && Unit::n == 8 ? 8 : 16, 8, Unit::k, typename Unit::saturation>;
    using Piece = Tile<operand, typename Matrix::element, rows, columns, Part>;
    using Whole = Tile<operand, typename Matrix::element, turned ? int(Matrix::columns) : int(Matrix::rows),
                       turned ? int(Matrix::rows) : int(Matrix::columns), Part>;

    // The register of the Wmma tile that holds one of Whole's.
    static PTXSPLICE_INLINE constexpr int source(int r) {
        const int part = r / Whole::piece_registers;
        const int y = operand == 'b' ? part % Whole::down : part / Whole::across;
        const int x = operand == 'b' ? part / Whole::down : part % Whole::across;
        const int down = y / Piece::down, across = x / Piece::across;
        const bool by_column = operand == 'b' || (operand == 'c' && turned);
        const int piece = by_column ? across * (Whole::down / Piece::down) + down
                                    : down * (Whole::across / Piece::across) + across;
        const int within = y % Piece::down * Piece::across + x % Piece::across;
        return piece * Matrix::piece_registers + within * Whole::piece_registers + r % Whole::piece_registers;
    }
    static PTXSPLICE_INLINE Whole of(const Matrix& tile) {
        Whole found;
        EACH(r, Whole::registers) found[r] = tile[source(r)];
        return found;
    }

    // Calls move(bytes in memory, bytes in a register, their number) for all of one piece.
    template <typename Layout, typename Address, typename Move>
    static PTXSPLICE_INLINE void transfer(typename Matrix::word* piece, Address address, u32 stride, Move move) {
        constexpr bool by_rows = Same<Layout, row>::value != bool(turned);
        constexpr int runs = by_rows == (operand != 'b') ? 1 : Matrix::elements;
        const int lane = lane_id();
        sync_warp();
        EACH(r, Piece::registers) EACH(i, runs) {
            const int y = Piece::row(lane, r) + i * (operand == 'b'), x = Piece::column(lane, r) + i * (operand != 'b');
            const u64 element = by_rows ? u64(y) * stride + x : u64(x) * stride + y;
            constexpr int size = sizeof *piece / runs;
            move(pointer_to<Bytes<size, size>>(address) + element * Matrix::bits / 8 / size, (u8*)&piece[r] + i * size);
        }
        sync_warp();
    }
};

// Load or store one piece of a Wmma tile; `stride` counts elements. Layout is row or col.
template <typename Matrix, typename Layout, typename Address>
PTXSPLICE_INLINE void load_piece(typename Matrix::word* piece, Address address, u32 stride) {
    MmaView<Matrix>::template transfer<Layout>(piece, address, stride, [](auto from, u8* to) {
        __builtin_memcpy(to, from, sizeof *from);
    });
    constexpr int distinct = MmaView<Matrix>::Piece::registers;
    EACH(r, Matrix::piece_registers) piece[r] = piece[r % distinct];
}
template <typename Matrix, typename Layout, typename Address>
PTXSPLICE_INLINE void store_piece(Address address, u32 stride,
                                  Vec<typename Matrix::word, Matrix::piece_registers> piece) {
    MmaView<Matrix>::template transfer<Layout>(piece.item, address, stride, [](auto to, u8* from) {
        __builtin_memcpy(to, from, sizeof *to);
    });
}

// d += a b. Products are summed in 32 bits or more, and added to d once.
template <typename Order = by_rows, typename D, typename A, typename B>
PTXSPLICE_INLINE void gemm(D& d, const A& a, const B& b) {
    static_assert(int(A::rows) == int(D::rows) && int(B::columns) == int(D::columns) &&
                  int(A::columns) == int(B::rows), "the tiles' sizes do not fit");
    using Saturation = typename A::unit::saturation;
    if constexpr (A::unit::wmma) {
        auto sums = MmaView<D>::of(d);
        if constexpr (MmaView<D>::turned) gemm_of_mma<Saturation>(sums, MmaView<B>::of(b), MmaView<A>::of(a));
        else gemm_of_mma<Saturation>(sums, MmaView<A>::of(a), MmaView<B>::of(b));
        EACH(r, D::registers) d[MmaView<D>::source(r)] = sums[r];
    } else {
        gemm_of_mma<Saturation>(d, a, b);
    }
}

}  // namespace ptxsplice
