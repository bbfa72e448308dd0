/* Reads the digit in a 28 by 28 binary PGM file. CMakeLists.txt says how to build it. */
#include <stdio.h>

#include "digits.h"
#include "pool.h"

static unsigned char arena[DIGITS_ARENA_BYTES] __attribute__((aligned(EDGE_ALIGNMENT)));

static const char *read_image(const char *path, float *image) {
    FILE *file = fopen(path, "rb");
    if (!file) return "cannot open the image";
    int width, height, white;
    unsigned char pixels[DIGITS_INPUT_0_ELEMENTS];
    int whole = fscanf(file, "P5 %5d %5d %5d%*c", &width, &height, &white) == 3 && width == 28 &&
                height == 28 && white == 255 && fread(pixels, sizeof pixels, 1, file) == 1;
    fclose(file);
    if (!whole) return "the image must be a binary PGM of 28 by 28, with 8 bits a pixel";
    for (int i = 0; i < DIGITS_INPUT_0_ELEMENTS; i++) image[i] = pixels[i] / 255.0f;
    return NULL;
}

int main(int argc, char **argv) {
    float image[DIGITS_INPUT_0_ELEMENTS], scores[DIGITS_OUTPUT_0_ELEMENTS];
    const char *problem = argc == 2 ? digits_check_cpu() : "usage: classify IMAGE.pgm";
    if (!problem) problem = read_image(argv[1], image);
    if (problem) {
        fprintf(stderr, "%s\n", problem);
        return 2;
    }

    const void *inputs[] = {image};
    void *outputs[] = {scores};
    edge_threads *threads = edge_pool_open(DIGITS_THREADS); /* or NULL, to use this thread alone */
    int status = digits_run(digits_weights, arena, NULL, inputs, outputs, threads);
    edge_pool_close(threads);
    if (status != EDGE_OK) {
        fprintf(stderr, "the model failed with edge_status %d\n", status);
        return 1;
    }

    int best = 0;
    for (int digit = 1; digit < DIGITS_OUTPUT_0_ELEMENTS; digit++)
        if (scores[digit] > scores[best]) best = digit;
    printf("%d\n", best);
    return 0;
}
