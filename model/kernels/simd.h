/* A vector of LANES floats, for whichever instruction set this file is compiled for. Arithmetic is
 * the compiler's own; only what it cannot spell well is written for each set. */
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#define VECTOR_REGISTERS 32
#elif defined(__AVX2__)
#define LANES 8
#define VECTOR_REGISTERS 16
#else
#define LANES 4
#define VECTOR_REGISTERS 16
#endif

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
/* Unrolled and instrumented, the kernels take minutes to compile. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) ||                               \
    defined(FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION)
#define UNROLLED_FOR for
#else
#define UNROLLED_FOR _Pragma("GCC unroll 16") for
#endif
#define ROLLED_FOR _Pragma("GCC unroll 1") for

typedef float vec __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t ivec __attribute__((vector_size(LANES * sizeof(int32_t))));
typedef uint32_t uvec __attribute__((vector_size(sizeof(vec)))); /* for sums that may wrap */

INLINE vec vec_all(float value)
{
    return value - (vec){0};
}

INLINE vec vec_load(const float *from)
{
    vec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE uvec uvec_load(const uint32_t *from)
{
    uvec v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE void vec_store(float *to, vec v)
{
    memcpy(to, &v, sizeof v);
}

/* vec_if_less         a < b ? x : y in each lane
 * vec_lanes_at_most   bit i says whether a[i] <= b[i]
 * vec_min, vec_max    give b if either is NaN
 * vec_largest         of all lanes
 * vec_load_quads      the four floats at base + offsets[4 * q] go to lanes 4q to 4q + 3
 * vec_load_bytes      LANES of them; vec_store_bytes takes whole numbers from 0 to 255
 * vec_zip_low, _high  interleave the low, or high, halves of each four lanes of a and b
 * add_half_products   each lane of a and b is two signed 16-bit integers, and without AVX2 a's are
 *                     not negative; adds their dot product to sum
 * add_small_products  the same for four bytes from 0 to 127; with AVX-512, a's are any unsigned
 *                     bytes and b's any signed ones
 * ivec_min, ivec_max  of 32-bit integers
 * ivec_turn           swaps neighbouring runs of `run` lanes, which is from 4 to LANES / 2 */
#if defined(__AVX512F__)

INLINE vec vec_if_less(vec a, vec b, vec x, vec y)
{
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), y, x);
}

INLINE unsigned vec_lanes_at_most(vec a, vec b)
{
    return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
}

#define vec_min _mm512_min_ps
#define vec_max _mm512_max_ps
#define vec_sqrt _mm512_sqrt_ps
#define vec_largest _mm512_reduce_max_ps
#define vec_zip_low _mm512_unpacklo_ps
#define vec_zip_high _mm512_unpackhi_ps
#define add_small_products(sum, a, b)                                                              \
    ((uvec)_mm512_dpbusd_epi32((__m512i)(sum), (__m512i)(a), (__m512i)(b)))
#define ivec_min(a, b) ((ivec)_mm512_min_epi32((__m512i)(a), (__m512i)(b)))
#define ivec_max(a, b) ((ivec)_mm512_max_epi32((__m512i)(a), (__m512i)(b)))

INLINE uvec add_half_products(uvec sum, uvec a, uvec b)
{
    sum = (uvec)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
    __asm__("" : "+v"(sum)); /* or the compiler keeps it under both types, and spills */
    return sum;
}

INLINE ivec ivec_turn(ivec v, size_t run)
{
    const ivec lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ivec)_mm512_permutexvar_epi32((__m512i)(lanes ^ (int32_t)run), (__m512i)v);
}

INLINE vec vec_load_quads(const float *base, const uint32_t *offsets)
{
    vec v = _mm512_castps128_ps512(_mm_loadu_ps(base + offsets[0]));
    v = _mm512_mask_broadcast_f32x4(v, 0x00f0, _mm_loadu_ps(base + offsets[4]));
    v = _mm512_mask_broadcast_f32x4(v, 0x0f00, _mm_loadu_ps(base + offsets[8]));
    return _mm512_mask_broadcast_f32x4(v, 0xf000, _mm_loadu_ps(base + offsets[12]));
}

INLINE vec vec_load_bytes(const uint8_t *from)
{
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from)));
}

INLINE void vec_store_bytes(uint8_t *to, vec v)
{
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8(_mm512_cvtps_epi32(v)));
}

#elif defined(__AVX2__)

INLINE vec vec_if_less(vec a, vec b, vec x, vec y)
{
    return _mm256_blendv_ps(y, x, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

INLINE unsigned vec_lanes_at_most(vec a, vec b)
{
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LE_OQ));
}

#define vec_min _mm256_min_ps
#define vec_max _mm256_max_ps
#define vec_sqrt _mm256_sqrt_ps
#define vec_zip_low _mm256_unpacklo_ps
#define vec_zip_high _mm256_unpackhi_ps
#define ivec_min(a, b) ((ivec)_mm256_min_epi32((__m256i)(a), (__m256i)(b)))
#define ivec_max(a, b) ((ivec)_mm256_max_epi32((__m256i)(a), (__m256i)(b)))
#define ivec_turn(v, run) __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3)

INLINE uvec add_half_products(uvec sum, uvec a, uvec b)
{
    sum += (uvec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    __asm__("" : "+x"(sum)); /* or the compiler puts all the adding off, and spills the products */
    return sum;
}

INLINE uvec add_small_products(uvec sum, uvec a, uvec b)
{
    return add_half_products(sum, (uvec)_mm256_set1_epi16(1),
                             (uvec)_mm256_maddubs_epi16((__m256i)a, (__m256i)b));
}

INLINE vec vec_load_quads(const float *base, const uint32_t *offsets)
{
    return _mm256_loadu2_m128(base + offsets[4], base + offsets[0]);
}

INLINE vec vec_load_bytes(const uint8_t *from)
{
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}

INLINE void vec_store_bytes(uint8_t *to, vec v)
{
    __m256i whole = _mm256_cvtps_epi32(v);
    __m128i halves =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    _mm_storeu_si64(to, _mm_packus_epi16(halves, halves));
}

INLINE float vec_largest(vec v)
{
    v = vec_max(v, _mm256_permute2f128_ps(v, v, 1));
    v = vec_max(v, _mm256_permute_ps(v, _MM_SHUFFLE(1, 0, 3, 2)));
    return vec_max(v, _mm256_permute_ps(v, _MM_SHUFFLE(2, 3, 0, 1)))[0];
}

#else

INLINE vec vec_if_less(vec a, vec b, vec x, vec y)
{
    ivec less = a < b;
    return (vec)((less & (ivec)x) | (~less & (ivec)y));
}

INLINE unsigned vec_lanes_at_most(vec a, vec b)
{
    ivec bits = (a <= b) & (ivec){1, 2, 4, 8};
    return (unsigned)(bits[0] | bits[1] | bits[2] | bits[3]);
}

INLINE vec vec_min(vec a, vec b)
{
    return vec_if_less(a, b, a, b);
}

INLINE vec vec_max(vec a, vec b)
{
    return vec_if_less(b, a, a, b);
}

INLINE vec vec_sqrt(vec v)
{
    for (int lane = 0; lane < LANES; lane++)
        v[lane] = __builtin_sqrtf(v[lane]);
    return v;
}

INLINE float vec_largest(vec v)
{
    return vec_max(vec_max(v, vec_all(v[1])), vec_max(vec_all(v[2]), vec_all(v[3])))[0];
}

#define vec_zip_low(a, b) __builtin_shufflevector(a, b, 0, 4, 1, 5)
#define vec_zip_high(a, b) __builtin_shufflevector(a, b, 2, 6, 3, 7)

INLINE vec vec_load_quads(const float *base, const uint32_t *offsets)
{
    return vec_load(base + offsets[0]);
}

INLINE vec vec_load_bytes(const uint8_t *from)
{
    return (vec){from[0], from[1], from[2], from[3]};
}

INLINE void vec_store_bytes(uint8_t *to, vec v)
{
    for (int lane = 0; lane < LANES; lane++)
        to[lane] = (uint8_t)v[lane];
}

INLINE uvec add_half_products(uvec sum, uvec a, uvec b)
{
    return sum + (a & UINT16_MAX) * (uvec)((ivec)(b << 16) >> 16) +
           (a >> 16) * (uvec)((ivec)b >> 16);
}

/* Two products fit in 16 bits. */
INLINE uvec add_small_products(uvec sum, uvec a, uvec b)
{
    typedef uint16_t halves __attribute__((vector_size(sizeof(vec))));
    halves x = (halves)a;
    halves y = (halves)b;
    uvec products = (uvec)((x & UINT8_MAX) * (y & UINT8_MAX) + (x >> 8) * (y >> 8));
    return sum + (products & UINT16_MAX) + (products >> 16);
}

INLINE ivec ivec_min(ivec a, ivec b)
{
    return (a & (a < b)) | (b & (a >= b));
}

INLINE ivec ivec_max(ivec a, ivec b)
{
    return a ^ b ^ ivec_min(a, b);
}

#define ivec_turn(v, run) (v) /* no run fits */

#endif

/* columns[i] gets, in each lane, the float at base + offsets[lane] + i. */
INLINE void vec_load_across(const float *base, const uint32_t offsets[LANES], vec columns[4])
{
    vec quads[4];
    UNROLLED_FOR (size_t q = 0; q < 4; q++)
        quads[q] = vec_load_quads(base, offsets + q);
    const vec even[2] = {vec_zip_low(quads[0], quads[2]), vec_zip_high(quads[0], quads[2])};
    const vec odd[2] = {vec_zip_low(quads[1], quads[3]), vec_zip_high(quads[1], quads[3])};
    UNROLLED_FOR (size_t i = 0; i < 4; i++)
        columns[i] =
            i % 2 ? vec_zip_high(even[i / 2], odd[i / 2]) : vec_zip_low(even[i / 2], odd[i / 2]);
}

/* Lists first + i for each set bit i of 16, and returns how many. May write all 16 entries. */
INLINE size_t list_bits(uint32_t *list, size_t first, unsigned bits)
{
#ifdef __AVX512F__
    const uvec lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    _mm512_storeu_si512(list,
                        _mm512_maskz_compress_epi32(bits, (__m512i)(lanes + (uint32_t)first)));
    return (size_t)__builtin_popcount(bits);
#else
    size_t count = 0;
    for (; bits; bits &= bits - 1)
        list[count++] = first + (size_t)__builtin_ctz(bits);
    return count;
#endif
}

/* `mask` is a comparison's result. */
INLINE ivec ivec_where(ivec mask, ivec x, ivec y)
{
    return (mask & x) | (~mask & y);
}

INLINE vec vec_abs(vec v)
{
    return (vec)((ivec)v & INT32_MAX);
}

INLINE vec vec_clamp(vec v, float low, float high)
{
    return vec_min(vec_max(v, vec_all(low)), vec_all(high));
}

#define LN_2 0.69314718F
#define LOG2_E 1.44269504F

/* 2^x for x from -126 to 127, to 3 parts in a million. */
INLINE vec vec_exp2(vec x)
{
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    vec shifted = x + rounder;
    vec f = x - (shifted - rounder);
    /* Taylor's series, ln(2)^n / n!, in pairs that do not wait for each other. */
    vec square = f * f;
    vec power =
        ((0.00133336F * f + 0.00961813F) * square + (0.05550411F * f + 0.24022651F)) * square +
        (LN_2 * f + 1);
    return (vec)((uvec)power + ((uvec)shifted << 23));
}
