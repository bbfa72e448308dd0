/* SHA-256, as in FIPS 180-4. */
#include "posix.h"

static const uint32_t ROUND[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

static uint32_t rotate(uint32_t word, int by) { return word >> by | word << (32 - by); }

static void compress_plainly(uint32_t state[8], const uint8_t *block) {
    uint32_t w[16];
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
#pragma GCC unroll 64
    for (int i = 0; i < 64; i++) {
        if (i < 16) {
            memcpy(&w[i], block + 4 * i, 4);
            w[i] = __builtin_bswap32(w[i]);
        } else {
            uint32_t x = w[(i - 15) & 15], y = w[(i - 2) & 15];
            w[i & 15] += (rotate(x, 7) ^ rotate(x, 18) ^ x >> 3) + w[(i - 7) & 15] +
                         (rotate(y, 17) ^ rotate(y, 19) ^ y >> 10);
        }
        uint32_t first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + (g ^ (e & (f ^ g))) + ROUND[i] +
                         w[i & 15];
        uint32_t second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) | (c & (a | b)));
        h = g, g = f, f = e, e = d + first;
        d = c, c = b, b = a, a = first + second;
    }
    state[0] += a, state[1] += b, state[2] += c, state[3] += d;
    state[4] += e, state[5] += f, state[6] += g, state[7] += h;
}

/* Most CPUs have instructions for it, which are several times as fast. Assembly needs no compiler flags. */
#if (defined(__x86_64__) || (defined(__aarch64__) && defined(__linux__))) && !defined(EDGE_PLAIN_SHA256)
typedef uint32_t words __attribute__((vector_size(16)));

#ifdef __x86_64__
#include <cpuid.h>

static const int LANES[8] = {5, 4, 1, 0, 7, 6, 3, 2}; /* the state's word in each lane */

static int has_instructions(void) {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && b >> 29 & 1;
}

static inline void four_rounds(words *low, words *high, words input) {
    __asm__("sha256rnds2 %2, %1, %0" : "+x"(*high) : "x"(*low), "Yz"(input));
    __asm__("sha256rnds2 %2, %1, %0" : "+x"(*low) : "x"(*high), "Yz"((words){input[2], input[3], 0, 0}));
}

static inline words extend(words a, words b, words c, words d) {
    __asm__("sha256msg1 %1, %0" : "+x"(a) : "x"(b));
    a += (words){c[1], c[2], c[3], d[0]};
    __asm__("sha256msg2 %1, %0" : "+x"(a) : "x"(d));
    return a;
}
#else
#include <sys/auxv.h>

#define SHA2 ".arch_extension sha2\n"
static const int LANES[8] = {0, 1, 2, 3, 4, 5, 6, 7};

static int has_instructions(void) { return getauxval(AT_HWCAP) >> 6 & 1; }

static inline void four_rounds(words *low, words *high, words input) {
    words before = *low;
    __asm__(SHA2 "sha256h %q0, %q1, %2.4s" : "+w"(*low) : "w"(*high), "w"(input));
    __asm__(SHA2 "sha256h2 %q0, %q1, %2.4s" : "+w"(*high) : "w"(before), "w"(input));
}

static inline words extend(words a, words b, words c, words d) {
    __asm__(SHA2 "sha256su0 %0.4s, %1.4s" : "+w"(a) : "w"(b));
    __asm__(SHA2 "sha256su1 %0.4s, %1.4s, %2.4s" : "+w"(a) : "w"(c), "w"(d));
    return a;
}
#endif

static void compress(uint32_t state[8], const uint8_t *block, size_t blocks) {
    static int known, has;
    if (!known) has = has_instructions(), known = 1;
    if (!has) {
        for (; blocks; blocks--, block += 64) compress_plainly(state, block);
        return;
    }
    words low = {0}, high = {0};
    for (int i = 0; i < 4; i++) low[i] = state[LANES[i]], high[i] = state[LANES[4 + i]];
    for (; blocks; blocks--, block += 64) {
        words w[4], constants, low_before = low, high_before = high;
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++) {
            if (i < 4) {
                memcpy(&w[i], block + 16 * i, 16);
                w[i] = w[i] << 24 | (w[i] & 0xff00) << 8 | (w[i] >> 8 & 0xff00) | w[i] >> 24;
            } else {
                w[i & 3] = extend(w[i & 3], w[(i + 1) & 3], w[(i + 2) & 3], w[(i + 3) & 3]);
            }
            memcpy(&constants, ROUND + 4 * i, 16);
            four_rounds(&low, &high, w[i & 3] + constants);
        }
        low += low_before, high += high_before;
    }
    for (int i = 0; i < 4; i++) state[LANES[i]] = low[i], state[LANES[4 + i]] = high[i];
}
#else
static void compress(uint32_t state[8], const uint8_t *block, size_t blocks) {
    for (; blocks; blocks--, block += 64) compress_plainly(state, block);
}
#endif

void sha256_start(sha256 *hash) {
    *hash = (sha256){.state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c,
                               0x1f83d9ab, 0x5be0cd19}};
}

void sha256_add(sha256 *hash, const void *data, size_t size) {
    for (const uint8_t *at = data; size;) {
        size_t held = hash->size % 64, count = size < 64 - held ? size : 64 - held;
        if (count == 64) {
            count = size - size % 64;
            compress(hash->state, at, count / 64);
        } else {
            memcpy(hash->block + held, at, count);
            if (held + count == 64) compress(hash->state, hash->block, 1);
        }
        hash->size += count;
        at += count;
        size -= count;
    }
}

digest sha256_finish(sha256 *hash) {
    static const uint8_t padding[64] = {0x80};
    uint64_t bits = __builtin_bswap64(hash->size * 8);
    sha256_add(hash, padding, 1 + (119 - hash->size % 64) % 64);
    sha256_add(hash, &bits, sizeof bits);
    digest result;
    for (int i = 0; i < 8; i++) snprintf(result.text + 8 * i, 9, "%08x", (unsigned)hash->state[i]);
    return result;
}
