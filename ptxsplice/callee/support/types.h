// ---- Types and modifiers, for every target ----

// A loop that the compiler unrolls, so that arrays indexed by it stay in registers.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

namespace ptxsplice {

using i8 = signed char;
using i16 = short;
using i64 = long long;

template <typename A, typename B> struct Same { enum : bool { value = false }; };
template <typename A> struct Same<A, A> { enum : bool { value = true }; };
template <bool FIRST, typename A, typename B> struct Either { using type = A; };
template <typename A, typename B> struct Either<false, A, B> { using type = B; };
template <typename T> using Given = typename Either<true, T, T>::type;  // not deduced

// The unsigned type of T's size.
template <typename T>
using Bits = typename Either<sizeof(T) <= 2, typename Either<sizeof(T) == 1, u8, u16>::type,
                             typename Either<sizeof(T) == 4, u32, u64>::type>::type;

// The same bits as another type.
template <typename To, typename From>
PTXSPLICE_INLINE To as(From from) { return bit_cast<To>(from); }

// Modifiers are template arguments with PTX's names, as in add<rz, ftz>(a, b). A rounding comes
// first; without one, results are rounded to the nearest.
#define PTXSPLICE_MODIFIER(name, spelling, rounding) \
    struct name { static constexpr char text[] = spelling; enum : bool { rounds = rounding }; };
#define PTXSPLICE_FLAG(name) PTXSPLICE_MODIFIER(name, "." #name, false)
#define PTXSPLICE_ROUNDING(name) PTXSPLICE_MODIFIER(name, "." #name, true)
namespace {  // or relocatable PTX would keep each `text` as a variable
PTXSPLICE_MODIFIER(plain, "", false)
PTXSPLICE_ROUNDING(rn) PTXSPLICE_ROUNDING(rz) PTXSPLICE_ROUNDING(rm) PTXSPLICE_ROUNDING(rp)
PTXSPLICE_ROUNDING(rni) PTXSPLICE_ROUNDING(rzi) PTXSPLICE_ROUNDING(rmi) PTXSPLICE_ROUNDING(rpi)
PTXSPLICE_ROUNDING(rna) PTXSPLICE_ROUNDING(approx) PTXSPLICE_ROUNDING(full)
PTXSPLICE_FLAG(ftz) PTXSPLICE_FLAG(sat) PTXSPLICE_FLAG(satfinite) PTXSPLICE_FLAG(relu)
PTXSPLICE_MODIFIER(keep_nan, ".NaN", false)
PTXSPLICE_FLAG(trans) PTXSPLICE_FLAG(row) PTXSPLICE_FLAG(col)
// Orders and scopes of memory accesses.
PTXSPLICE_MODIFIER(volatile_, ".volatile", false)
PTXSPLICE_FLAG(relaxed) PTXSPLICE_FLAG(acquire) PTXSPLICE_FLAG(release) PTXSPLICE_FLAG(acq_rel)
PTXSPLICE_FLAG(sc) PTXSPLICE_FLAG(cta) PTXSPLICE_FLAG(gpu) PTXSPLICE_FLAG(sys)
// Hints to caches, which change no result.
PTXSPLICE_FLAG(nc) PTXSPLICE_FLAG(ca) PTXSPLICE_FLAG(cg) PTXSPLICE_FLAG(cs) PTXSPLICE_FLAG(lu)
PTXSPLICE_FLAG(cv) PTXSPLICE_FLAG(wb) PTXSPLICE_FLAG(wt)
PTXSPLICE_MODIFIER(L2_64B, ".L2::64B", false)
PTXSPLICE_MODIFIER(L2_128B, ".L2::128B", false)
PTXSPLICE_MODIFIER(L2_256B, ".L2::256B", false)
PTXSPLICE_MODIFIER(L1_evict_first, ".L1::evict_first", false)
PTXSPLICE_MODIFIER(L1_evict_last, ".L1::evict_last", false)
PTXSPLICE_MODIFIER(L1_no_allocate, ".L1::no_allocate", false)
}

template <typename Wanted, typename... Modifiers>
struct Has { enum : bool { value = (false || ... || Same<Wanted, Modifiers>::value) }; };

// One or two 16-bit floats in a register; Element is f16 or bf16.
template <typename Element, int COUNT>
struct Halves {
    typename Either<COUNT == 1, u16, u32>::type bits;

    Halves() = default;
    PTXSPLICE_INLINE explicit Halves(float value);     // rounded, in each half
    PTXSPLICE_INLINE explicit operator float() const;  // of one half; exact
    PTXSPLICE_INLINE Halves<Element, 1> operator[](int half) const;
};
using f16x1 = Halves<f16, 1>;
using f16x2 = Halves<f16, 2>;
using bf16x1 = Halves<bf16, 1>;
using bf16x2 = Halves<bf16, 2>;

// Values that move together: vec(a, b, c, d), or vec<4>(&array[i]).
template <typename T, int COUNT>
struct Vec { T item[COUNT]; };

template <typename T, typename... Rest>
PTXSPLICE_INLINE Vec<T, 1 + sizeof...(Rest)> vec(T first, Rest... rest) {
    return {first, T(rest)...};
}
template <int COUNT, typename T>
PTXSPLICE_INLINE Vec<T, COUNT> vec(const T* items) {
    Vec<T, COUNT> all;
    EACH(i, COUNT) all.item[i] = items[i];
    return all;
}

// A struct that is passed by value.
template <int SIZE, int ALIGNMENT>
struct alignas(ALIGNMENT) Bytes { u8 byte[SIZE]; };
using TensorMap = Bytes<128, 64>;

// An address's type says its state space: a pointer is global, and a u32 is shared.
struct local { u64 address; PTXSPLICE_INLINE explicit local(u64 a) : address(a) {} };
struct generic { u64 address; PTXSPLICE_INLINE explicit generic(u64 a) : address(a) {} };
struct constant { u64 address; PTXSPLICE_INLINE explicit constant(u64 a) : address(a) {} };

// ---- Tiles: a warp's matrices, spread over its lanes' registers ----

using signed8 = integer<8, true>;
using unsigned8 = integer<8, false>;
using signed4 = integer<4, true>;
using unsigned4 = integer<4, false>;

// An element type's width, the type of a register that holds it, and its name in PTX.
namespace {
template <typename Element> struct Stored;
#define PTXSPLICE_STORED(Element, BITS, Word, spelling) \
    template <> struct Stored<Element> { \
        enum : int { bits = BITS }; \
        using word = Word; \
        static constexpr char text[] = spelling; \
    };
PTXSPLICE_STORED(f64, 64, double, ".f64")
PTXSPLICE_STORED(f32, 32, float, ".f32")
PTXSPLICE_STORED(tf32, 32, float, ".tf32")
PTXSPLICE_STORED(s32, 32, u32, ".s32")
PTXSPLICE_STORED(f16, 16, f16x2, ".f16")
PTXSPLICE_STORED(bf16, 16, bf16x2, ".bf16")
PTXSPLICE_STORED(e4m3, 8, u32, ".e4m3")
PTXSPLICE_STORED(e5m2, 8, u32, ".e5m2")
PTXSPLICE_STORED(signed8, 8, u32, ".s8")
PTXSPLICE_STORED(unsigned8, 8, u32, ".u8")
PTXSPLICE_STORED(signed4, 4, u32, ".s4")
PTXSPLICE_STORED(unsigned4, 4, u32, ".u4")
}

// The instruction that a gemm is made of. It fixes the layout, and where sums are rounded.
template <int M, int N, int K, typename Saturation = plain>
struct Mma {
    enum : int { m = M, n = N, k = K, wmma = false };
    using saturation = Saturation;
    using a_layout = row;
    using b_layout = col;
};
template <int M, int N, int K, typename A = row, typename B = col, typename Saturation = plain>
struct Wmma {
    enum : int { m = M, n = N, k = K, wmma = true };
    using saturation = Saturation;
    using a_layout = A;
    using b_layout = B;
};
template <typename Element>
using UsualMma = Mma<Stored<Element>::bits == 64 ? 8 : 16, 8, 256 / Stored<Element>::bits>;

// A ROWS x COLUMNS matrix, as pieces of the instruction's size. A and C hold their pieces row by
// row, and B column by column. Within a piece, registers are in the instruction's own order.
template <char OPERAND, typename Element, int ROWS, int COLUMNS, typename Unit>
struct Tile {
    using element = Element;
    using unit = Unit;
    using word = typename Stored<Element>::word;
    enum : int {
        operand = OPERAND, rows = ROWS, columns = COLUMNS, bits = Stored<Element>::bits,
        elements = 8 * sizeof(word) / bits,  // in a register
        piece_rows = OPERAND == 'b' ? Unit::k : Unit::m,
        piece_columns = OPERAND == 'a' ? Unit::k : Unit::n,
        // wmma repeats its f16 factors
        piece_registers = Unit::wmma && OPERAND != 'c' && Same<Element, f16>::value
                              ? 8 : piece_rows * piece_columns / 32 / elements,
        down = ROWS / piece_rows, across = COLUMNS / piece_columns,
        registers = down * across * piece_registers,
    };
    word reg[registers];

    PTXSPLICE_INLINE word& operator[](int r) { return reg[r]; }
    PTXSPLICE_INLINE const word& operator[](int r) const { return reg[r]; }

    // Where a register's first element lies in the matrix. Only for Mma.
    static PTXSPLICE_INLINE constexpr int row(int lane, int r) {
        const int piece = r / piece_registers, own = r % piece_registers;
        if (OPERAND == 'b') return piece % down * piece_rows + (4 * own + lane % 4) * elements;
        return piece / across * piece_rows + own / run % halves * 8 + lane / 4;
    }
    static PTXSPLICE_INLINE constexpr int column(int lane, int r) {
        const int piece = r / piece_registers, own = r % piece_registers;
        if (OPERAND == 'b') return piece / down * piece_columns + lane / 4;
        return piece % across * piece_columns + own % run * elements +
               (own / run / halves * 4 + lane % 4) * run * elements;
    }

    // A probe takes the fragment type of a callee's header, which has the same registers.
    template <typename F, typename = decltype(F::registers)>
    PTXSPLICE_INLINE operator F&() {
        static_assert(sizeof(F) == sizeof reg, "the fragment has another size");
        return reinterpret_cast<F&>(reg);
    }

private:
    enum : int {
        halves = piece_rows / 8,
        run = OPERAND == 'c' ? 2 / elements : 1,  // registers side by side in a row
    };
};
template <typename Element, int M, int K, typename Unit = UsualMma<Element>>
using TileA = Tile<'a', Element, M, K, Unit>;
template <typename Element, int K, int N, typename Unit = UsualMma<Element>>
using TileB = Tile<'b', Element, K, N, Unit>;
template <typename Element, int M, int N, typename Unit = UsualMma<Element>>
using TileC = Tile<'c', Element, M, N, Unit>;

// The orders in which a gemm may take the pieces of its result; no bit depends on it.
// `piece` gives the row-major number of the one that comes at a step.
struct by_rows {
    static PTXSPLICE_INLINE constexpr int piece(int step, int, int) { return step; }
};
struct by_columns {
    static PTXSPLICE_INLINE constexpr int piece(int step, int down, int across) {
        return step % down * across + step / down;
    }
};
struct snaking_rows {
    static PTXSPLICE_INLINE constexpr int piece(int step, int, int across) {
        return step / across % 2 ? step + across - 1 - step % across * 2 : step;
    }
};
struct snaking_columns {
    static PTXSPLICE_INLINE constexpr int piece(int step, int down, int across) {
        return by_columns::piece(snaking_rows::piece(step, across, down), down, across);
    }
};

}  // namespace ptxsplice
