/* Finds the roofline of a processor. It stands in for a generated model, so that a runner times it anywhere.
 *
 * Each step does EDGE_PARTS times a known amount of work, which it writes to its element of the output:
 * float multiply-adds, 8-bit multiply-adds, and bytes read from the arena. */
#include <stdint.h>

#include "edge_model.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#endif

/* DOT adds DOT_MACS products for each 32-bit lane, with the best instructions that are exact. */
#if defined(__AVX512F__)
#define BYTES 64
#define FMA(sum, a) _mm512_fmadd_ps(a, a, sum)
#elif defined(__AVX2__)
#define BYTES 32
#define FMA(sum, a) _mm256_fmadd_ps(a, a, sum)
#elif defined(__aarch64__)
#define BYTES 16
#define FMA(sum, a) vfmaq_f32(sum, a, a)
#else
#define BYTES 16
#define FMA(sum, a) (sum + a * a)
#endif

typedef float reals __attribute__((vector_size(BYTES)));
typedef int32_t whole __attribute__((vector_size(BYTES)));

#if defined(__AVX512VNNI__)
#define DOT_MACS 4
#define DOT(sum, a) (whole) _mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)a)
#elif defined(__AVX512F__)
#define DOT_MACS 2
#define DOT(sum, a) (sum + (whole)_mm512_madd_epi16((__m512i)a, (__m512i)a))
#elif defined(__AVXVNNI__)
#define DOT_MACS 4
#define DOT(sum, a) (whole) _mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)a)
#elif defined(__AVX2__)
#define DOT_MACS 2
#define DOT(sum, a) (sum + (whole)_mm256_madd_epi16((__m256i)a, (__m256i)a))
#elif defined(__ARM_FEATURE_DOTPROD)
#define DOT_MACS 4
#define DOT(sum, a) (whole) vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)a)
#elif defined(__ARM_NEON)
#define DOT_MACS 1
#define DOT(sum, a) (whole) vmlal_s16((int32x4_t)sum, vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)a))
#else
#define DOT_MACS 1
#define DOT(sum, a) (sum + a * a)
#endif

/* Keeps a value in a register, and keeps the compiler from knowing it. */
#if defined(__x86_64__)
#define HIDE(value) __asm__ volatile("" : "+v"(value))
#elif defined(__ARM_NEON)
#define HIDE(value) __asm__ volatile("" : "+w"(value))
#else
#define HIDE(value) __asm__ volatile("" : "+m"(value))
#endif

/* Enough independent sums to cover the latency of every pipe. */
#define TWELVE(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11)
#define ROUNDS 100000
#define SHARE (EDGE_ARENA_BYTES / EDGE_PARTS / (4 * BYTES) * (4 * BYTES))
#define PASSES (1 + (8 << 20) / SHARE)

#define DECLARE(i) __typeof__(a) sum##i = a;
#define ADD_REALS(i) HIDE(a); sum##i = FMA(sum##i, a); HIDE(sum##i);
#define ADD_WHOLE(i) HIDE(a); sum##i = DOT(sum##i, a); HIDE(sum##i);

static void multiply_reals(void *arena, int part) {
    (void)arena, (void)part;
    reals a = {0};
    TWELVE(DECLARE)
    for (int round = 0; round < ROUNDS; round++) { TWELVE(ADD_REALS) }
}

static void multiply_whole(void *arena, int part) {
    (void)arena, (void)part;
    whole a = {0};
    TWELVE(DECLARE)
    for (int round = 0; round < ROUNDS; round++) { TWELVE(ADD_WHOLE) }
}

static void read_memory(void *arena, int part) {
    whole *start = (whole *)((char *)arena + (long)part * SHARE), *end = start + SHARE / BYTES;
    if (!start[0][0]) /* pages that were never written are all the same page */
        for (whole *at = start; at < end; at++) *at += 1;
    for (int pass = 0; pass < PASSES; pass++) {
        for (const whole *at = start; at < end; at += 4) {
            whole seen = at[0] | at[1] | at[2] | at[3];
            HIDE(seen);
        }
        __asm__ volatile("" ::: "memory");
    }
}

int model_step(int step, const void *weights, void *arena, void *state, const void *const *inputs,
               void *const *outputs, const edge_threads *threads) {
    static const edge_task tasks[] = {multiply_reals, multiply_whole, read_memory};
    const double lanes = 12.0 * ROUNDS * (BYTES / 4);
    const double work[] = {lanes, lanes * DOT_MACS, (double)SHARE * PASSES};
    (void)weights, (void)state, (void)inputs;
    if (step < 0 || step > 2) return EDGE_BAD_STEP;
    if (threads) threads->parallel(threads->pool, tasks[step], arena, EDGE_PARTS);
    else for (int part = 0; part < EDGE_PARTS; part++) tasks[step](arena, part);
    ((double *)outputs[0])[step] = work[step] * EDGE_PARTS;
    return EDGE_OK;
}

int model_run(const void *weights, void *arena, void *state, const void *const *inputs, void *const *outputs,
              const edge_threads *threads) {
    for (int step = 0; step < 3; step++) model_step(step, weights, arena, state, inputs, outputs, threads);
    return EDGE_OK;
}
