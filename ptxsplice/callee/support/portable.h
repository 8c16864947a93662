// ---- What is written once, on top of either target's side ----

namespace ptxsplice {

// Integers. Unlike the operators, these take any count, as PTX does.
template <typename T>
PTXSPLICE_INLINE T shift_left(T a, u32 count) { return count < 8 * sizeof a ? T(a << count) : T(0); }
template <typename T>
PTXSPLICE_INLINE T shift_right(T a, u32 count) {
    return count < 8 * sizeof a ? T(a >> count) : T(a >> (8 * sizeof a - 1) >> 1);
}
#define PTXSPLICE_EXTREMA(T) \
    PTXSPLICE_INLINE T minimum(T a, T b) { return a < b ? a : b; } \
    PTXSPLICE_INLINE T maximum(T a, T b) { return a < b ? b : a; }
PTXSPLICE_EXTREMA(int) PTXSPLICE_EXTREMA(u32) PTXSPLICE_EXTREMA(i64) PTXSPLICE_EXTREMA(u64)

// Two values as one of twice the width, the first in its low bits; and a piece of a wider one.
PTXSPLICE_INLINE u16 pack(u8 low, u8 high) { return low | high << 8; }
template <typename Element>
PTXSPLICE_INLINE Halves<Element, 2> pack(Halves<Element, 1> low, Halves<Element, 1> high) {
    return as<Halves<Element, 2>>(pack(low.bits, high.bits));
}
template <typename Piece, typename T>
PTXSPLICE_INLINE Piece part(T whole, int index) {
    return as<Piece>(Bits<Piece>(as<Bits<T>>(whole) >> 8 * sizeof(Piece) * index));
}

// The bytes of a struct at an offset, as a T.
template <typename T, typename Struct>
PTXSPLICE_INLINE T field(const Struct& whole, int offset) {
    Bytes<sizeof(T), 1> found;
    EACH(i, sizeof(T)) found.byte[i] = reinterpret_cast<const u8*>(&whole)[offset + i];
    return as<T>(found);
}
template <typename Struct, int WORDS>
PTXSPLICE_INLINE Struct from_words(Vec<u32, WORDS> words) { return field<Struct>(words, 0); }

template <typename T, int COUNT>
PTXSPLICE_INLINE void clear(T (&all)[COUNT]) { EACH(i, COUNT) all[i] = T(); }

template <typename T, int COUNT>
PTXSPLICE_INLINE void assign(T (&all)[COUNT], Vec<T, COUNT> values) {
    EACH(i, COUNT) all[i] = values.item[i];
}

// Floats.
template <typename Element, int COUNT>
PTXSPLICE_INLINE Halves<Element, COUNT>::Halves(float value) {
    const u16 half = Same<Element, f16>::value ? to_f16(value).bits : to_bf16(value).bits;
    bits = COUNT == 1 ? half : pack(half, half);
}
template <typename Element, int COUNT>
PTXSPLICE_INLINE Halves<Element, COUNT>::operator float() const { return to_float(*this); }
template <typename Element, int COUNT>
PTXSPLICE_INLINE Halves<Element, 1> Halves<Element, COUNT>::operator[](int half) const {
    return as<Halves<Element, 1>>(half ? high_half(bits) : u16(bits));
}
#define PTXSPLICE_OPERATOR(symbol, function) \
    template <typename Element, int COUNT> \
    PTXSPLICE_INLINE Halves<Element, COUNT> operator symbol(Halves<Element, COUNT> a, \
                                                            Halves<Element, COUNT> b) { \
        return function(a, b); \
    }
PTXSPLICE_OPERATOR(+, add) PTXSPLICE_OPERATOR(-, subtract) PTXSPLICE_OPERATOR(*, multiply)

PTXSPLICE_INLINE float infinity() { return as<float>(0x7f800000u); }
// A bf16 is the upper half of a float, NaN's payload included.
PTXSPLICE_INLINE float widened(bf16x1 a) { return as<float>(pack(u16(0), a.bits)); }
// A subnormal as a zero of its sign, which is how .ftz reads it.
PTXSPLICE_INLINE float flushed(float a) {
    return as<u32>(a) & 0x7f800000u ? a : as<float>(as<u32>(a) & 0x80000000u);
}
// Unlike !=, this is false where either is NaN.
template <typename T> PTXSPLICE_INLINE bool less_or_greater(T a, Given<T> b) { return a < b || a > b; }
template <typename T> PTXSPLICE_INLINE bool unordered(T a, Given<T> b) { return a != a || b != b; }
template <typename T>
PTXSPLICE_INLINE T with_sign(T size, T sign) {
    const Bits<T> top = Bits<T>(1) << (8 * sizeof(T) - 1);
    return as<T>((as<Bits<T>>(size) & ~top) | (as<Bits<T>>(sign) & top));
}

// Memory. With a condition, a load gives zeros where that is false.
template <typename T, typename... Modifiers, typename Address, typename... Condition>
PTXSPLICE_INLINE T load(Address address, Condition... condition) {
    Vec<Bits<T>, 1> found;
    read<Modifiers...>(found, address, condition...);
    return as<T>(found);
}
template <int COUNT, typename... Modifiers, typename T, typename Address, typename... Condition>
PTXSPLICE_INLINE void load(T* items, Address address, Condition... condition) {
    Vec<Bits<T>, COUNT> found;
    read<Modifiers...>(found, address, condition...);
    EACH(i, COUNT) items[i] = as<T>(found.item[i]);
}
template <typename... Modifiers, typename Address, typename T, int COUNT>
PTXSPLICE_INLINE void store(Address address, Vec<T, COUNT> values) {
    Vec<Bits<T>, COUNT> bits;
    EACH(i, COUNT) bits.item[i] = as<Bits<T>>(values.item[i]);
    write<Modifiers...>(address, bits);
}
template <typename... Modifiers, typename Address, typename T>
PTXSPLICE_INLINE void store(Address address, T value) { store<Modifiers...>(address, vec(value)); }

template <typename T, typename... Modifiers, typename... Condition>
PTXSPLICE_INLINE T load_shared(u32 address, Condition... condition) {
    return load<T, Modifiers...>(address, condition...);
}
template <int COUNT, typename... Modifiers, typename T, typename... Condition>
PTXSPLICE_INLINE void load_shared(T* items, u32 address, Condition... condition) {
    load<COUNT, Modifiers...>(items, address, condition...);
}
template <typename... Modifiers, typename T>
PTXSPLICE_INLINE void store_shared(u32 address, T value) { store<Modifiers...>(address, value); }

template <typename T>
PTXSPLICE_INLINE const u8* plus_bytes(const T* address, int bytes) { return (const u8*)address + bytes; }
PTXSPLICE_INLINE u32 plus_bytes(u32 address, int bytes) { return address + bytes; }

// Load A or C from rows that are `stride` bytes apart, or B from such columns.
// `lane` may pass 31: each further four lanes then move on by one row.
template <typename... Modifiers, typename Matrix, typename Address>
PTXSPLICE_INLINE void load_tile(Matrix& tile, Address first, int stride, u32 lane) {
    EACH(r, Matrix::registers) {
        const int y = Matrix::row(0, r), x = Matrix::column(0, r);
        const int line = (Matrix::operand == 'b' ? x : y) + lane / 4;
        const int place = Matrix::operand == 'b' ? y : x;
        const int run = Matrix::operand == 'c' ? 2 * Matrix::bits / 8 : sizeof tile[r];
        const int offset = line * stride + place * Matrix::bits / 8 + lane % 4 * run;
        tile[r] = load<typename Matrix::word, Modifiers...>(plus_bytes(first, offset));
    }
}

// The same row in every row of C, as a bias is.
template <typename... Modifiers, typename Matrix, typename Address>
PTXSPLICE_INLINE void load_row(Matrix& tile, Address first, u32 lane) {
    const int run = Matrix::operand == 'c' ? 2 * Matrix::bits / 8 : sizeof tile[0];
    EACH(r, Matrix::registers) {
        const int place = Matrix::operand == 'b' ? Matrix::row(0, r) : Matrix::column(0, r);
        const int offset = place * Matrix::bits / 8 + lane % 4 * run;
        const int above = Matrix::operand == 'c' ? r - 2 / Matrix::elements : -1;
        if (above >= 0 && Matrix::column(0, above) == place) tile[r] = tile[above];
        else tile[r] = load<typename Matrix::word, Modifiers...>(plus_bytes(first, offset));
    }
}

// d = a b + c
template <typename Order = by_rows, typename D, typename A, typename B>
PTXSPLICE_INLINE void gemm(D& d, const A& a, const B& b, const D& c) {
    d = c;
    gemm<Order>(d, a, b);
}

// For a probe, which takes the pieces in the order of the gemm: probe_P1(in, in_order<..>(d)).
template <typename Order, typename Matrix>
struct Reordered {
    Matrix &tile, copy;

    static PTXSPLICE_INLINE constexpr int source(int r) {
        const int size = Matrix::piece_registers;
        return Order::piece(r / size, Matrix::down, Matrix::across) * size + r % size;
    }
    PTXSPLICE_INLINE explicit Reordered(Matrix& given) : tile(given) {
        EACH(r, Matrix::registers) copy[r] = tile[source(r)];
    }
    PTXSPLICE_INLINE ~Reordered() { EACH(r, Matrix::registers) tile[source(r)] = copy[r]; }
    template <typename F, typename = decltype(F::registers)>
    PTXSPLICE_INLINE operator F&() { return copy; }
};
template <typename Order, typename Matrix>
PTXSPLICE_INLINE Reordered<Order, Matrix> in_order(Matrix& tile) {
    return Reordered<Order, Matrix>(tile);
}


// For a probe of registers that form no tile: probe_P1(in, fragment(array)).
template <typename Registers>
struct Unshaped {
    Registers& registers;
    template <typename F, typename = decltype(F::registers)>
    PTXSPLICE_INLINE operator F&() { return reinterpret_cast<F&>(registers); }
};
template <typename Registers>
PTXSPLICE_INLINE Unshaped<Registers> fragment(Registers& registers) { return {registers}; }

}  // namespace ptxsplice
