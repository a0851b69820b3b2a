/* A product that skips zeros. Its sums have 16 bits, since widening each product would halve the
 * pace. Each multiply loads its own weights, which costs nothing while they are in the first-level
 * cache, and 16 bits make twice as much of each load as floats would. */
#include "model/kernels/vector.h"

#include "model/base/memory.h"

#ifdef __AVX2__

typedef int16_t halves __attribute__((vector_size(sizeof(vec))));

enum {
    VECTOR_UNITS = LANES / 8
};

/* For each byte, the positions of its set bits, as bytes from the lowest. */
#define PUSH(list, byte, bit)                                                                      \
    ((list) << 8 * ((byte) >> (bit) & 1) | (uint64_t)(bit) * ((byte) >> (bit) & 1))
#define SET_BITS(b)                                                                                \
    PUSH(PUSH(PUSH(PUSH(PUSH(PUSH(PUSH(PUSH(UINT64_C(0), b, 7), b, 6), b, 5), b, 4), b, 3), b, 2), \
              b, 1),                                                                               \
         b, 0)
#define FOUR(b) SET_BITS(b), SET_BITS((b) + 1), SET_BITS((b) + 2), SET_BITS((b) + 3)
#define SIXTEEN(b) FOUR(b), FOUR((b) + 4), FOUR((b) + 8), FOUR((b) + 12)
#define SIXTY_FOUR(b) SIXTEEN(b), SIXTEEN((b) + 16), SIXTEEN((b) + 32), SIXTEEN((b) + 48)
static const uint64_t set_bits[256] = {SIXTY_FOUR(0), SIXTY_FOUR(64), SIXTY_FOUR(128),
                                       SIXTY_FOUR(192)};

/* Past `count`, zeros. */
INLINE __m256 load_some(const float *from, size_t count)
{
    const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    return count >= 8
               ? _mm256_loadu_ps(from)
               : _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), lanes));
}

INLINE __m256 load_gained(const float *pixel, const float *gains, size_t first, size_t channels)
{
    size_t count = channels - MIN(first, channels);
    return load_some(pixel + first, count) * load_some(gains + first, count);
}

INLINE float find_step(const float *pixel, const float *gains, size_t channels, bool in_pairs)
{
    __m256 sums[2] = {0};
    for (size_t c = 0; c < channels; c += 16) {
        UNROLLED_FOR (size_t half = 0; half < 2; half++) {
            __m256 run = load_gained(pixel, gains, c + 8 * half, channels);
            if (in_pairs)
                sums[half] += run * run;
            else
                sums[half] += _mm256_andnot_ps(_mm256_set1_ps(-0.0F), run);
        }
    }
    __m256 sum = sums[0] + sums[1];
    __m128 half = _mm256_castps256_ps128(sum) + _mm256_extractf128_ps(sum, 1);
    half += _mm_movehl_ps(half, half);
    float total = half[0] + half[1] + SCATTER_LEAST_TOTAL;
    return in_pairs ? __builtin_sqrtf(total) * (1.0F / PAIRS_LENGTH)
                    : total * (1.0F / SCATTER_TOTAL);
}

/* Eight values from channel `first` on, each twice. */
INLINE __m256i make_values(const float *pixel, const float *gains, size_t first, size_t channels,
                           float per_step, bool in_pairs)
{
    __m256i run = _mm256_cvtps_epi32(load_gained(pixel, gains, first, channels) * per_step);
    if (!in_pairs)
        return _mm256_blend_epi16(run, _mm256_slli_epi32(run, 16), 0xaa);
    __m256i more = _mm256_cvtps_epi32(load_gained(pixel, gains, first + 8, channels) * per_step);
    const __m128i twice = _mm_setr_epi8(0, 2, 0, 2, 4, 6, 4, 6, 8, 10, 8, 10, 12, 14, 12, 14);
    return _mm256_shuffle_epi8(
        _mm256_permute4x64_epi64(_mm256_packs_epi32(run, more), _MM_SHUFFLE(3, 1, 2, 0)),
        _mm256_broadcastsi128_si256(twice));
}

INLINE void list_channels(const float *source, const uint32_t *origins, const float *gains,
                          size_t channels, bool in_pairs, struct nonzeros list)
{
    enum {
        AHEAD = 4 /* pixels, whose steps are being found while this one is listed */
    };
    const size_t together = in_pairs ? 2 : 1;
    size_t count = 0;
    for (size_t next = 0; next < list.pixels + AHEAD; next++) {
        if (next < list.pixels)
            list.steps[next] = find_step(source + origins[next], gains, channels, in_pairs);
        if (next < AHEAD)
            continue;
        const size_t p = next - AHEAD;
        const float per_step = 1 / list.steps[p];
        const float *pixel = source + origins[p];
        for (size_t row = 0; row * together < channels; row += 8) {
            __m256i run = make_values(pixel, gains, row * together, channels, per_step, in_pairs);
            unsigned bits = 255 ^ _mm256_movemask_ps((__m256)_mm256_cmpeq_epi32(run, (__m256i){0}));
            __m256i order = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)&set_bits[bits]));
            _mm256_storeu_si256((void *)(list.values + count),
                                _mm256_permutevar8x32_epi32(run, order));
            uint64_t numbers = set_bits[bits] + row * 0x0101010101010101;
            memcpy(list.rows + count, &numbers, sizeof numbers);
            count += (size_t)__builtin_popcount(bits);
        }
        list.ends[p] = (uint32_t)count;
    }
}

void OF_VARIANT(list_nonzeros)(const float *source, const uint32_t *origins, const float *gains,
                               size_t channels, const struct nonzeros *list)
{
    static const size_t usual[] = {16, 32, 48, 64, 80, 128}; /* widths, which are unrolled */
    UNROLLED_FOR (size_t i = 0; i < 2 * G_N_ELEMENTS(usual); i++) {
        if (channels == usual[i / 2] && list->in_pairs == i % 2 &&
            (i % 2 || channels <= SCATTER_MAX_ROWS)) {
            list_channels(source, origins, gains, usual[i / 2], i % 2, *list);
            return;
        }
    }
    list_channels(source, origins, gains, channels, list->in_pairs, *list);
}

/* Sanitizers would make this loop 30 times slower. They check the same jobs on the portable kernel.
 */
#define UNCHECKED __attribute__((no_sanitize("address", "undefined")))

/* A value times `count` units of weights, which is a vector's worth except at a row's end. */
UNCHECKED INLINE halves multiply(uvec value, const __m256i *weights, size_t count, bool in_pairs)
{
#ifdef __AVX512F__
    __m512i wide = count > 1 ? _mm512_loadu_si512(weights) : _mm512_zextsi256_si512(*weights);
    return (halves)(in_pairs ? _mm512_maddubs_epi16((__m512i)value, wide)
                             : _mm512_mulhrs_epi16((__m512i)value, wide));
#else
    (void)count;
    return (halves)(in_pairs ? _mm256_maddubs_epi16((__m256i)value, *weights)
                             : _mm256_mulhrs_epi16((__m256i)value, *weights));
#endif
}

/* Eight columns' sums, times 65,536, from the unit that has them. */
UNCHECKED INLINE __m256 widen(const halves *sums, size_t eighth)
{
    size_t u = eighth / 2;
#ifdef __AVX512F__
    __m256i unit = u % 2 ? _mm512_extracti64x4_epi64((__m512i)sums[u / 2], 1)
                         : _mm512_castsi512_si256((__m512i)sums[u / 2]);
#else
    __m256i unit = (__m256i)sums[u];
#endif
    return _mm256_cvtepi32_ps(eighth % 2 ? _mm256_blend_epi16((__m256i){0}, unit, 0xaa)
                                         : _mm256_slli_epi32(unit, 16));
}

/* `units` and `in_pairs` are constants wherever this is inlined. */
UNCHECKED INLINE void scatter_units(const struct scatter_job job, size_t units, bool in_pairs)
{
    enum {
        LINE = 64
    };
    static const float zeros[SCATTER_MAX_UNITS * SCATTER_UNIT];
    const struct nonzeros list = *job.nonzeros;
    const size_t fetches = divide_up(divide_up(job.upcoming_bytes, LINE), list.pixels);
    size_t fetched = 0;
    size_t n = 0;
    for (size_t p = 0; p < list.pixels; p++) {
        for (size_t i = 0; i < fetches && fetched < job.upcoming_bytes; i++, fetched += LINE)
            __builtin_prefetch((const char *)job.upcoming + fetched, 0, 2);
        float *place = job.sums + job.places[p];
        if (job.bias) {
            UNROLLED_FOR (size_t u = 0; u < units; u++)
                __builtin_prefetch(place + job.offsets[0] + u * SCATTER_UNIT, 1);
        }
        halves sums[SCATTER_MAX_UNITS / VECTOR_UNITS] = {0};
        ROLLED_FOR (const size_t end = list.ends[p]; n < end; n++) {
            const __m256i *row = (const __m256i *)job.weights + list.rows[n] * units;
            __asm__("" : "+r"(row)); /* or each load adds an index, and costs more to decode */
            uint32_t twice = 0;
            memcpy(&twice, list.values + n, sizeof twice);
            UNROLLED_FOR (size_t u = 0; u < units; u += VECTOR_UNITS)
                sums[u / VECTOR_UNITS] += multiply(twice + (uvec){0}, row + u, units - u, in_pairs);
        }
        const float step = list.steps[p];
        const float *steps = job.steps;
        __asm__("" : "+r"(steps)); /* or the compiler keeps them all in registers, and spills */
        if (!job.bias) {
#pragma GCC unroll 24
            for (size_t e = 0; e < 2 * units; e++) {
                float *to = place + job.offsets[e / 2] + e % 2 * 8;
                _mm256_storeu_ps(to, _mm256_loadu_ps(to) +
                                         widen(sums, e) * _mm256_loadu_ps(steps + 8 * e) * step);
            }
            continue;
        }
        const float *base = job.base ? job.base + job.places[p] + job.offsets[0] : zeros;
        const __m256 floor = _mm256_set1_ps(job.relu ? 0 : -FLT_MAX);
        place += job.offsets[0];
#pragma GCC unroll 24
        for (size_t e = 0; e < 2 * units; e++) {
            __m256 before = _mm256_loadu_ps(base + 8 * e) + _mm256_loadu_ps(job.bias + 8 * e);
            _mm256_storeu_ps(
                place + 8 * e,
                _mm256_max_ps(floor,
                              before + widen(sums, e) * _mm256_loadu_ps(steps + 8 * e) * step));
        }
    }
}

UNCHECKED void OF_VARIANT(scatter)(const struct scatter_job *job)
{
    UNROLLED_FOR (size_t constant = 1; constant <= SCATTER_MAX_UNITS; constant++) {
        if (job->units == constant && job->nonzeros->in_pairs)
            scatter_units(*job, constant, true);
        else if (job->units == constant)
            scatter_units(*job, constant, false);
    }
}

#endif
