// ---- The CUDA side: each function is one PTX instruction, which the compiler cannot change ----

namespace ptxsplice {

PTXSPLICE_INLINE u32 lane_id() {
    u32 lane;
    asm("mov.u32 %0, %%laneid;" : "=r"(lane));
    return lane;
}
PTXSPLICE_INLINE void exit_thread() { asm volatile("exit;" ::: "memory"); }
PTXSPLICE_INLINE void trap_kernel() { asm volatile("trap;" ::: "memory"); }

// What the driver supplies.
PTXSPLICE_INLINE u64 system_malloc(u64 size) { return u64(malloc(size)); }
PTXSPLICE_INLINE void system_free(u64 address) { free((void*)address); }
PTXSPLICE_INLINE u32 system_vprintf(u64 format, u64 values) {
    u32 count;
    asm volatile("{ .extern .func (.param .b32 n) vprintf(.param .b64 a, .param .b64 b);"
                 "  .param .b32 count; .param .b64 format; .param .b64 values;"
                 "  st.param.b64 [format], %1; st.param.b64 [values], %2;"
                 "  call (count), vprintf, (format, values); ld.param.b32 %0, [count]; }"
                 : "=r"(count) : "l"(format), "l"(values) : "memory");
    return count;
}
PTXSPLICE_INLINE void system_assertfail(u64 message, u64 file, u32 line, u64 function, u64 size) {
    asm volatile("{ .extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c,"
                 "                             .param .b64 d, .param .b64 e);"
                 "  .param .b64 p0; .param .b64 p1; .param .b32 p2; .param .b64 p3; .param .b64 p4;"
                 "  st.param.b64 [p0], %0; st.param.b64 [p1], %1; st.param.b32 [p2], %2;"
                 "  st.param.b64 [p3], %3; st.param.b64 [p4], %4;"
                 "  call __assertfail, (p0, p1, p2, p3, p4); }"
                 :: "l"(message), "l"(file), "r"(line), "l"(function), "l"(size) : "memory");
}

// Integers. Division by zero gives what the card gives.
#define PTXSPLICE_INTEGER(T, type, C) \
    PTXSPLICE_INTEGER_OF_TWO(T, divide, "div" type, C) \
    PTXSPLICE_INTEGER_OF_TWO(T, modulo, "rem" type, C) \
    PTXSPLICE_INTEGER_OF_TWO(T, multiply_high, "mul.hi" type, C)
#define PTXSPLICE_INTEGER_OF_TWO(T, name, opcode, C) \
    PTXSPLICE_INLINE T name(T a, T b) { \
        asm(opcode " %0, %1, %2;" : "=" C(a) : C(a), C(b)); \
        return a; \
    }
PTXSPLICE_INTEGER(u32, ".u32", "r") PTXSPLICE_INTEGER(int, ".s32", "r")
PTXSPLICE_INTEGER(u64, ".u64", "l") PTXSPLICE_INTEGER(i64, ".s64", "l")

PTXSPLICE_INLINE u32 count_ones(u32 a) { return __popc(a); }
PTXSPLICE_INLINE u32 count_ones(u64 a) { return __popcll(a); }
PTXSPLICE_INLINE u32 leading_zeros(u32 a) { return __clz(a); }
PTXSPLICE_INLINE u32 leading_zeros(u64 a) { return __clzll(a); }
PTXSPLICE_INLINE u32 reverse_bits(u32 a) { return __brev(a); }
PTXSPLICE_INLINE u64 reverse_bits(u64 a) { return __brevll(a); }
// sum plus the products of a's and b's four bytes, which have a sign where the type has one.
#define PTXSPLICE_DOT(A, B, types) \
    PTXSPLICE_INLINE u32 dot_bytes(A a, B b, u32 sum) { \
        asm("dp4a" types " %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(sum)); \
        return sum; \
    }
PTXSPLICE_DOT(int, int, ".s32.s32") PTXSPLICE_DOT(int, u32, ".s32.u32")
PTXSPLICE_DOT(u32, int, ".u32.s32") PTXSPLICE_DOT(u32, u32, ".u32.u32")
// Each digit of `choice` picks one of the eight bytes, or with 8 added, spreads its sign.
PTXSPLICE_INLINE u32 permute_bytes(u32 low, u32 high, u32 choice) {
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(low) : "r"(low), "r"(high), "r"(choice));
    return low;
}
PTXSPLICE_INLINE u32 pack(u16 low, u16 high) {
    u32 both;
    asm("mov.b32 %0, {%1, %2};" : "=r"(both) : "h"(low), "h"(high));
    return both;
}
PTXSPLICE_INLINE u64 pack(u32 low, u32 high) { return low | u64(high) << 32; }
PTXSPLICE_INLINE u16 high_half(u32 both) {
    u16 high;
    asm("{ .reg .b16 low; mov.b32 {low, %0}, %1; }" : "=h"(high) : "r"(both));
    return high;
}

// Floating point, for float, double and the four Halves.
#define PTXSPLICE_MODIFIERS typename A = plain, typename B = plain, typename C = plain
#define PTXSPLICE_TEXTS(First) "C"(First::text), "C"(A::text), "C"(B::text), "C"(C::text)
template <typename First> using Nearest = typename Either<First::rounds, plain, rn>::type;

PTXSPLICE_INLINE float& inner(float& a) { return a; }
PTXSPLICE_INLINE double& inner(double& a) { return a; }
template <typename Element, int COUNT>
PTXSPLICE_INLINE auto& inner(Halves<Element, COUNT>& a) { return a.bits; }

#define PTXSPLICE_OF_ONE(T, type, K, name, opcode, First) \
    template <PTXSPLICE_MODIFIERS> PTXSPLICE_INLINE T name(T a) { \
        asm(opcode "%2%3%4%5" type " %0, %1;" \
            : "=" K(inner(a)) : K(inner(a)), PTXSPLICE_TEXTS(First)); \
        return a; \
    }
#define PTXSPLICE_OF_TWO(T, type, K, name, opcode, First) \
    template <PTXSPLICE_MODIFIERS> PTXSPLICE_INLINE T name(T a, T b) { \
        asm(opcode "%3%4%5%6" type " %0, %1, %2;" \
            : "=" K(inner(a)) : K(inner(a)), K(inner(b)), PTXSPLICE_TEXTS(First)); \
        return a; \
    }
#define PTXSPLICE_ARITHMETIC(T, type, K) \
    PTXSPLICE_OF_TWO(T, type, K, add, "add", Nearest<A>) \
    PTXSPLICE_OF_TWO(T, type, K, subtract, "sub", Nearest<A>) \
    PTXSPLICE_OF_TWO(T, type, K, multiply, "mul", Nearest<A>) \
    PTXSPLICE_OF_TWO(T, type, K, divide, "div", Nearest<A>) \
    PTXSPLICE_OF_TWO(T, type, K, minimum, "min", plain) \
    PTXSPLICE_OF_TWO(T, type, K, maximum, "max", plain) \
    PTXSPLICE_OF_ONE(T, type, K, absolute, "abs", plain) \
    PTXSPLICE_OF_ONE(T, type, K, negate, "neg", plain) \
    PTXSPLICE_OF_ONE(T, type, K, reciprocal, "rcp", Nearest<A>) \
    PTXSPLICE_OF_ONE(T, type, K, square_root, "sqrt", Nearest<A>) \
    PTXSPLICE_OF_ONE(T, type, K, approx_rsqrt, "rsqrt", approx) \
    PTXSPLICE_OF_ONE(T, type, K, approx_exp2, "ex2", approx) \
    PTXSPLICE_OF_ONE(T, type, K, approx_log2, "lg2", approx) \
    PTXSPLICE_OF_ONE(T, type, K, approx_sin, "sin", approx) \
    PTXSPLICE_OF_ONE(T, type, K, approx_cos, "cos", approx) \
    PTXSPLICE_OF_ONE(T, type, K, approx_tanh, "tanh", approx) \
    template <PTXSPLICE_MODIFIERS> PTXSPLICE_INLINE T multiply_add(T a, T b, T c) { \
        asm("fma%4%5%6%7" type " %0, %1, %2, %3;" \
            : "=" K(inner(a)) : K(inner(a)), K(inner(b)), K(inner(c)), PTXSPLICE_TEXTS(Nearest<A>)); \
        return a; \
    }
PTXSPLICE_ARITHMETIC(float, ".f32", "f") PTXSPLICE_ARITHMETIC(double, ".f64", "d")
PTXSPLICE_ARITHMETIC(f16x1, ".f16", "h") PTXSPLICE_ARITHMETIC(f16x2, ".f16x2", "r")
PTXSPLICE_ARITHMETIC(bf16x1, ".bf16", "h") PTXSPLICE_ARITHMETIC(bf16x2, ".bf16x2", "r")

// Conversions. Of two floats, the first goes to the low half. fp8 saturates.
PTXSPLICE_INLINE u16& inner(u16& a) { return a; }
PTXSPLICE_INLINE u32& inner(u32& a) { return a; }
PTXSPLICE_INLINE int& inner(int& a) { return a; }
PTXSPLICE_INLINE u64& inner(u64& a) { return a; }
PTXSPLICE_INLINE i64& inner(i64& a) { return a; }

#define PTXSPLICE_CONVERT(name, To, KTo, From, KFrom, types, First) \
    template <PTXSPLICE_MODIFIERS> PTXSPLICE_INLINE To name(From a) { \
        To d; \
        asm("cvt%2%3%4%5" types " %0, %1;" \
            : "=" KTo(inner(d)) : KFrom(inner(a)), PTXSPLICE_TEXTS(First)); \
        return d; \
    }
#define PTXSPLICE_CONVERT_TWO(name, To, KTo, types) \
    template <PTXSPLICE_MODIFIERS> PTXSPLICE_INLINE To name(float low, float high) { \
        To d; \
        asm("cvt%3%4%5%6" types ".f32 %0, %2, %1;" \
            : "=" KTo(inner(d)) : "f"(low), "f"(high), PTXSPLICE_TEXTS(Nearest<A>)); \
        return d; \
    }
PTXSPLICE_CONVERT(to_float, float, "f", f16x1, "h", ".f32.f16", plain)
PTXSPLICE_CONVERT(to_float, float, "f", bf16x1, "h", ".f32.bf16", plain)
PTXSPLICE_CONVERT(to_float, float, "f", double, "d", ".f32.f64", Nearest<A>)
PTXSPLICE_CONVERT(to_double, double, "d", float, "f", ".f64.f32", plain)
PTXSPLICE_CONVERT(to_f16, f16x1, "h", float, "f", ".f16.f32", Nearest<A>)
PTXSPLICE_CONVERT(integer_to_f16, f16x1, "h", int, "r", ".f16.s32", Nearest<A>)
PTXSPLICE_CONVERT(integer_to_f16, f16x1, "h", u32, "r", ".f16.u32", Nearest<A>)
PTXSPLICE_CONVERT(integer_to_bf16, bf16x1, "h", int, "r", ".bf16.s32", Nearest<A>)
PTXSPLICE_CONVERT(integer_to_bf16, bf16x1, "h", u32, "r", ".bf16.u32", Nearest<A>)
PTXSPLICE_CONVERT(to_bf16, bf16x1, "h", float, "f", ".bf16.f32", Nearest<A>)
PTXSPLICE_CONVERT(to_tf32, u32, "r", float, "f", ".tf32.f32", Nearest<A>)
PTXSPLICE_CONVERT(to_e4m3x2, u16, "h", f16x2, "r", ".satfinite.e4m3x2.f16x2", rn)
PTXSPLICE_CONVERT(to_e5m2x2, u16, "h", f16x2, "r", ".satfinite.e5m2x2.f16x2", rn)
PTXSPLICE_CONVERT(from_e4m3x2, f16x2, "r", u16, "h", ".f16x2.e4m3x2", rn)
PTXSPLICE_CONVERT(from_e5m2x2, f16x2, "r", u16, "h", ".f16x2.e5m2x2", rn)
PTXSPLICE_CONVERT_TWO(to_e4m3x2, u16, "h", ".satfinite.e4m3x2")
PTXSPLICE_CONVERT_TWO(to_e5m2x2, u16, "h", ".satfinite.e5m2x2")
PTXSPLICE_CONVERT_TWO(to_f16x2, f16x2, "r", ".f16x2")
PTXSPLICE_CONVERT_TWO(to_bf16x2, bf16x2, "r", ".bf16x2")
// rounded<rmi>(x) is floor(x), and rounded<sat>(x) clamps to 0..1.
PTXSPLICE_CONVERT(rounded, float, "f", float, "f", ".f32.f32", plain)
PTXSPLICE_CONVERT(rounded, double, "d", double, "d", ".f64.f64", plain)
// To an integer: to_s32<rzi>(x). It saturates, and NaN gives what PTX gives.
#define PTXSPLICE_CONVERT_INTEGER(name, T, K, type) \
    PTXSPLICE_CONVERT(name, T, K, float, "f", type ".f32", plain) \
    PTXSPLICE_CONVERT(name, T, K, double, "d", type ".f64", plain) \
    PTXSPLICE_CONVERT(to_float, float, "f", T, K, ".f32" type, Nearest<A>) \
    PTXSPLICE_CONVERT(to_double, double, "d", T, K, ".f64" type, Nearest<A>)
PTXSPLICE_CONVERT_INTEGER(to_s32, int, "r", ".s32") PTXSPLICE_CONVERT_INTEGER(to_u32, u32, "r", ".u32")
PTXSPLICE_CONVERT_INTEGER(to_s64, i64, "l", ".s64") PTXSPLICE_CONVERT_INTEGER(to_u64, u64, "l", ".u64")
PTXSPLICE_CONVERT(to_s16, int, "r", float, "f", ".s16.f32", plain) PTXSPLICE_CONVERT(to_u16, u32, "r", float, "f", ".u16.f32", plain)
PTXSPLICE_CONVERT(to_s8, int, "r", float, "f", ".s8.f32", plain) PTXSPLICE_CONVERT(to_u8, u32, "r", float, "f", ".u8.f32", plain)

// Addresses.
PTXSPLICE_INLINE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
PTXSPLICE_INLINE u64 local_address(const void* pointer) { return __cvta_generic_to_local(pointer); }
PTXSPLICE_INLINE u64 constant_address(const void* pointer) { return __cvta_generic_to_constant(pointer); }
PTXSPLICE_INLINE u64 from_shared(u32 address) { return u64(__cvta_shared_to_generic(address)); }
PTXSPLICE_INLINE u64 from_local(u64 address) { return u64(__cvta_local_to_generic(address)); }
PTXSPLICE_INLINE u64 from_constant(u64 address) { return u64(__cvta_constant_to_generic(address)); }

namespace {
template <typename Address> struct Space { static constexpr char text[] = ".global"; };
template <> struct Space<u32> { static constexpr char text[] = ".shared"; };
template <> struct Space<local> { static constexpr char text[] = ".local"; };
template <> struct Space<constant> { static constexpr char text[] = ".const"; };
template <> struct Space<generic> { static constexpr char text[] = ""; };
}

PTXSPLICE_INLINE u32 number(u32 address) { return address; }
PTXSPLICE_INLINE u64 number(const void* address) { return u64(address); }
PTXSPLICE_INLINE u64 number(local a) { return a.address; }
PTXSPLICE_INLINE u64 number(constant a) { return a.address; }
PTXSPLICE_INLINE u64 number(generic a) { return a.address; }

// Memory: `read` and `write` move a Vec of u8, u16, u32 or u64, for `load` and `store`.
// An operand's constraint follows its width, so each statement is spelled out for every width.
#define PTXSPLICE_BY_ADDRESS(STATEMENT, ...) \
    if constexpr (Same<Address, u32>::value) STATEMENT("r", __VA_ARGS__); \
    else STATEMENT("l", __VA_ARGS__)
#define PTXSPLICE_BY_WIDTH(STATEMENT) \
    if constexpr (sizeof(T) == 1) { PTXSPLICE_BY_ADDRESS(STATEMENT, "h", ".u8"); } \
    else if constexpr (sizeof(T) == 2) { PTXSPLICE_BY_ADDRESS(STATEMENT, "h", ".b16"); } \
    else if constexpr (sizeof(T) == 4) { PTXSPLICE_BY_ADDRESS(STATEMENT, "r", ".b32"); } \
    else { PTXSPLICE_BY_ADDRESS(STATEMENT, "l", ".b64"); }
#define PTXSPLICE_ACCESS(KAddress) KAddress(number(address)), PTXSPLICE_TEXTS(Space<Address>)
template <typename T> using Widened = typename Either<sizeof(T) == 1, u16, T>::type;

#define PTXSPLICE_READ_1(KAddress, K, type) asm volatile( \
    "ld%2%3%4%5" type " %0, [%1];" : "=" K(w[0]) : PTXSPLICE_ACCESS(KAddress) : "memory")
#define PTXSPLICE_READ_2(KAddress, K, type) asm volatile( \
    "ld%3%4%5%6.v2" type " {%0, %1}, [%2];" \
    : "=" K(w[0]), "=" K(w[1]) : PTXSPLICE_ACCESS(KAddress) : "memory")
#define PTXSPLICE_READ_4(KAddress, K, type) asm volatile( \
    "ld%5%6%7%8.v4" type " {%0, %1, %2, %3}, [%4];" \
    : "=" K(w[0]), "=" K(w[1]), "=" K(w[2]), "=" K(w[3]) : PTXSPLICE_ACCESS(KAddress) : "memory")
template <PTXSPLICE_MODIFIERS, typename T, int COUNT, typename Address>
PTXSPLICE_INLINE void read(Vec<T, COUNT>& found, Address address) {
    Widened<T> w[COUNT];
    if constexpr (COUNT == 1) { PTXSPLICE_BY_WIDTH(PTXSPLICE_READ_1) }
    else if constexpr (COUNT == 2) { PTXSPLICE_BY_WIDTH(PTXSPLICE_READ_2) }
    else { PTXSPLICE_BY_WIDTH(PTXSPLICE_READ_4) }
    EACH(i, COUNT) found.item[i] = w[i];
}

#define PTXSPLICE_IF(operand) "{ .reg .pred p; setp.ne.u32 p, " operand ", 0; @p "
#define PTXSPLICE_READ_IF_1(KAddress, K, type) asm volatile( \
    PTXSPLICE_IF("%6") "ld%2%3%4%5" type " %0, [%1]; }" \
    : "+" K(w[0]) : PTXSPLICE_ACCESS(KAddress), "r"(u32(condition)) : "memory")
#define PTXSPLICE_READ_IF_2(KAddress, K, type) asm volatile( \
    PTXSPLICE_IF("%7") "ld%3%4%5%6.v2" type " {%0, %1}, [%2]; }" \
    : "+" K(w[0]), "+" K(w[1]) : PTXSPLICE_ACCESS(KAddress), "r"(u32(condition)) : "memory")
#define PTXSPLICE_READ_IF_4(KAddress, K, type) asm volatile( \
    PTXSPLICE_IF("%9") "ld%5%6%7%8.v4" type " {%0, %1, %2, %3}, [%4]; }" \
    : "+" K(w[0]), "+" K(w[1]), "+" K(w[2]), "+" K(w[3]) \
    : PTXSPLICE_ACCESS(KAddress), "r"(u32(condition)) : "memory")
template <PTXSPLICE_MODIFIERS, typename T, int COUNT, typename Address>
PTXSPLICE_INLINE void read(Vec<T, COUNT>& found, Address address, bool condition) {
    Widened<T> w[COUNT] = {};
    if constexpr (COUNT == 1) { PTXSPLICE_BY_WIDTH(PTXSPLICE_READ_IF_1) }
    else if constexpr (COUNT == 2) { PTXSPLICE_BY_WIDTH(PTXSPLICE_READ_IF_2) }
    else { PTXSPLICE_BY_WIDTH(PTXSPLICE_READ_IF_4) }
    EACH(i, COUNT) found.item[i] = w[i];
}

#define PTXSPLICE_WRITE_1(KAddress, K, type) asm volatile( \
    "st%2%3%4%5" type " [%1], %0;" :: K(w[0]), PTXSPLICE_ACCESS(KAddress) : "memory")
#define PTXSPLICE_WRITE_2(KAddress, K, type) asm volatile( \
    "st%3%4%5%6.v2" type " [%2], {%0, %1};" :: K(w[0]), K(w[1]), PTXSPLICE_ACCESS(KAddress) : "memory")
#define PTXSPLICE_WRITE_4(KAddress, K, type) asm volatile( \
    "st%5%6%7%8.v4" type " [%4], {%0, %1, %2, %3};" \
    :: K(w[0]), K(w[1]), K(w[2]), K(w[3]), PTXSPLICE_ACCESS(KAddress) : "memory")
template <PTXSPLICE_MODIFIERS, typename Address, typename T, int COUNT>
PTXSPLICE_INLINE void write(Address address, Vec<T, COUNT> values) {
    Widened<T> w[COUNT];
    EACH(i, COUNT) w[i] = values.item[i];
    if constexpr (COUNT == 1) { PTXSPLICE_BY_WIDTH(PTXSPLICE_WRITE_1) }
    else if constexpr (COUNT == 2) { PTXSPLICE_BY_WIDTH(PTXSPLICE_WRITE_2) }
    else { PTXSPLICE_BY_WIDTH(PTXSPLICE_WRITE_4) }
}

// Atomics give the old value. Modifiers are an order and a scope.
#define PTXSPLICE_ATOM(KAddress, K, operation) asm volatile( \
    "atom%3%4%5%6" operation " %0, [%2], %1;" \
    : "=" K(inner(value)) : K(inner(value)), PTXSPLICE_ACCESS(KAddress) : "memory")
#define PTXSPLICE_ATOMIC(name, T, K, operation) \
    template <PTXSPLICE_MODIFIERS, typename Address> \
    PTXSPLICE_INLINE T name(Address address, T value) { \
        PTXSPLICE_BY_ADDRESS(PTXSPLICE_ATOM, K, operation); \
        return value; \
    }
#define PTXSPLICE_ATOM_CAS(KAddress, K, type) asm volatile( \
    "atom%4%5%6%7.cas" type " %0, [%3], %1, %2;" \
    : "=" K(value) : K(expected), K(value), PTXSPLICE_ACCESS(KAddress) : "memory")
#define PTXSPLICE_ATOMICS(Unsigned, Signed, K, bits) \
    PTXSPLICE_ATOMIC(atomic_add, Unsigned, K, ".add.u" bits) \
    PTXSPLICE_ATOMIC(atomic_min, Unsigned, K, ".min.u" bits) \
    PTXSPLICE_ATOMIC(atomic_max, Unsigned, K, ".max.u" bits) \
    PTXSPLICE_ATOMIC(atomic_min, Signed, K, ".min.s" bits) \
    PTXSPLICE_ATOMIC(atomic_max, Signed, K, ".max.s" bits) \
    PTXSPLICE_ATOMIC(atomic_and, Unsigned, K, ".and.b" bits) \
    PTXSPLICE_ATOMIC(atomic_or, Unsigned, K, ".or.b" bits) \
    PTXSPLICE_ATOMIC(atomic_xor, Unsigned, K, ".xor.b" bits) \
    PTXSPLICE_ATOMIC(atomic_exchange, Unsigned, K, ".exch.b" bits) \
    template <PTXSPLICE_MODIFIERS, typename Address> \
    PTXSPLICE_INLINE Unsigned atomic_compare_exchange(Address address, Unsigned expected, \
                                                      Unsigned value) { \
        PTXSPLICE_BY_ADDRESS(PTXSPLICE_ATOM_CAS, K, ".b" bits); \
        return value; \
    }
PTXSPLICE_ATOMICS(u32, int, "r", "32") PTXSPLICE_ATOMICS(u64, i64, "l", "64")
PTXSPLICE_ATOMIC(atomic_add, float, "f", ".add.f32")
PTXSPLICE_ATOMIC(atomic_add, double, "d", ".add.f64")
PTXSPLICE_ATOMIC(atomic_add, f16x2, "r", ".add.noftz.f16x2")
PTXSPLICE_ATOMIC(atomic_add, bf16x2, "r", ".add.noftz.bf16x2")
// These count between zero and `value`, and wrap around.
PTXSPLICE_ATOMIC(atomic_increment, u32, "r", ".inc.u32")
PTXSPLICE_ATOMIC(atomic_decrement, u32, "r", ".dec.u32")

// Copies from global to shared memory, which end at a wait. Bytes past `filled` become zeros.
template <int BYTES, PTXSPLICE_MODIFIERS>
PTXSPLICE_INLINE void copy_async(u32 to, const void* from) {
    asm volatile("cp.async%4.shared.global%5%6 [%0], [%1], %2;"
                 :: "r"(to), "l"(from), "n"(BYTES), PTXSPLICE_TEXTS(plain) : "memory");
}
template <int BYTES, PTXSPLICE_MODIFIERS>
PTXSPLICE_INLINE void copy_async(u32 to, const void* from, u32 filled) {
    asm volatile("cp.async%5.shared.global%6%7 [%0], [%1], %2, %3;"
                 :: "r"(to), "l"(from), "n"(BYTES), "r"(filled), PTXSPLICE_TEXTS(plain) : "memory");
}
PTXSPLICE_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
PTXSPLICE_INLINE void wait_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
template <int PENDING>
PTXSPLICE_INLINE void wait_copies() { asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory"); }

// Barriers and fences.
PTXSPLICE_INLINE void sync_block() { asm volatile("bar.sync 0;" ::: "memory"); }
PTXSPLICE_INLINE bool sync_block_and(bool vote) { return __syncthreads_and(vote); }
PTXSPLICE_INLINE bool sync_block_or(bool vote) { return __syncthreads_or(vote); }
PTXSPLICE_INLINE u32 sync_block_count(bool vote) { return __syncthreads_count(vote); }
PTXSPLICE_INLINE void sync_warp(u32 members = ~0u) { __syncwarp(members); }
template <int BARRIER, int THREADS>
PTXSPLICE_INLINE void sync_threads() {
    asm volatile("bar.sync %0, %1;" :: "n"(BARRIER), "n"(THREADS) : "memory");
}
template <typename Order, typename Scope>
PTXSPLICE_INLINE void fence() { asm volatile("fence%0%1;" :: "C"(Order::text), "C"(Scope::text) : "memory"); }

// mbarriers in the block's own shared memory.
PTXSPLICE_INLINE void mbarrier_init(u32 barrier, u32 count) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(barrier), "r"(count) : "memory");
}
PTXSPLICE_INLINE void mbarrier_invalidate(u32 barrier) {
    asm volatile("mbarrier.inval.shared.b64 [%0];" :: "r"(barrier) : "memory");
}
PTXSPLICE_INLINE void mbarrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(barrier) : "memory");
}
PTXSPLICE_INLINE void mbarrier_arrive(u32 barrier, u32 count) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0], %1;" :: "r"(barrier), "r"(count) : "memory");
}
PTXSPLICE_INLINE void mbarrier_arrive_expecting(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :: "r"(barrier), "r"(bytes) : "memory");
}
PTXSPLICE_INLINE bool mbarrier_try_wait(u32 barrier, u32 parity) {
    u32 done;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
    return done;
}

// Exchange within a warp. `limits` is PTX's: the last lane, and above it the mask of a segment.
#define PTXSPLICE_SHUFFLE(name, mode, LIMITS) \
    template <typename T> \
    PTXSPLICE_INLINE T name(T value, u32 lane, u32 limits = LIMITS, u32 members = ~0u) { \
        u32 found; \
        asm volatile("shfl.sync." mode ".b32 %0, %1, %2, %3, %4;" \
                     : "=r"(found) : "r"(as<u32>(value)), "r"(lane), "r"(limits), "r"(members)); \
        return as<T>(found); \
    }
PTXSPLICE_SHUFFLE(shuffle, "idx", 31) PTXSPLICE_SHUFFLE(shuffle_xor, "bfly", 31)
PTXSPLICE_SHUFFLE(shuffle_up, "up", 0) PTXSPLICE_SHUFFLE(shuffle_down, "down", 31)

PTXSPLICE_INLINE u32 vote_ballot(bool vote, u32 members = ~0u) { return __ballot_sync(members, vote); }
PTXSPLICE_INLINE bool vote_all(bool vote, u32 members = ~0u) { return __all_sync(members, vote); }
PTXSPLICE_INLINE bool vote_any(bool vote, u32 members = ~0u) { return __any_sync(members, vote); }
PTXSPLICE_INLINE u32 active_lanes() { return __activemask(); }
// The members that have the same value.
template <typename T>
PTXSPLICE_INLINE u32 matching_lanes(T value, u32 members = ~0u) { return __match_any_sync(members, value); }
// One result of all the members' values, for int or u32.
#define PTXSPLICE_REDUCE(name, T, operation) \
    template <typename = void> \
    PTXSPLICE_INLINE T name(T value, u32 members = ~0u) { \
        asm volatile("redux.sync" operation " %0, %1, %2;" : "=r"(value) : "r"(value), "r"(members)); \
        return value; \
    }
PTXSPLICE_REDUCE(warp_min, int, ".min.s32") PTXSPLICE_REDUCE(warp_min, u32, ".min.u32")
PTXSPLICE_REDUCE(warp_max, int, ".max.s32") PTXSPLICE_REDUCE(warp_max, u32, ".max.u32")
PTXSPLICE_REDUCE(warp_add, u32, ".add.u32") PTXSPLICE_REDUCE(warp_and, u32, ".and.b32")
PTXSPLICE_REDUCE(warp_or, u32, ".or.b32") PTXSPLICE_REDUCE(warp_xor, u32, ".xor.b32")
// True in one lane.
PTXSPLICE_INLINE bool elect(u32 members = ~0u) {
    u32 chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, %1; selp.u32 %0, 1, 0, p; }" : "=r"(chosen) : "r"(members));
    return chosen;
}

// 8 x 8 matrices of 16-bit elements, one register each: movmatrix, ldmatrix and stmatrix.
template <typename T>
PTXSPLICE_INLINE T transpose(T matrix) {
    u32 found;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(found) : "r"(as<u32>(matrix)));
    return as<T>(found);
}
template <int COUNT, typename Transposed = plain, typename T>
PTXSPLICE_INLINE void load_matrices(T* matrices, u32 row_address) {
    u32 w[COUNT];
    if constexpr (COUNT == 1)
        asm volatile("ldmatrix.sync.aligned.m8n8.x1%2.shared.b16 {%0}, [%1];"
                     : "=r"(w[0]) : "r"(row_address), "C"(Transposed::text) : "memory");
    else if constexpr (COUNT == 2)
        asm volatile("ldmatrix.sync.aligned.m8n8.x2%3.shared.b16 {%0, %1}, [%2];"
                     : "=r"(w[0]), "=r"(w[1]) : "r"(row_address), "C"(Transposed::text) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4%5.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                     : "r"(row_address), "C"(Transposed::text) : "memory");
    EACH(i, COUNT) matrices[i] = as<T>(w[i]);
}
template <typename Transposed = plain, typename T, int COUNT>
PTXSPLICE_INLINE void store_matrices(u32 row_address, Vec<T, COUNT> matrices) {
    u32 w[COUNT];
    EACH(i, COUNT) w[i] = as<u32>(matrices.item[i]);
    if constexpr (COUNT == 1)
        asm volatile("stmatrix.sync.aligned.m8n8.x1%2.shared.b16 [%1], {%0};"
                     :: "r"(w[0]), "r"(row_address), "C"(Transposed::text) : "memory");
    else if constexpr (COUNT == 2)
        asm volatile("stmatrix.sync.aligned.m8n8.x2%3.shared.b16 [%2], {%0, %1};"
                     :: "r"(w[0]), "r"(w[1]), "r"(row_address), "C"(Transposed::text) : "memory");
    else
        asm volatile("stmatrix.sync.aligned.m8n8.x4%5.shared.b16 [%4], {%0, %1, %2, %3};"
                     :: "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "r"(row_address),
                        "C"(Transposed::text) : "memory");
}

}  // namespace ptxsplice
