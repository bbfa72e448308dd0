/* stopwatch RELEASE: an app that times its own calls for 30 ms, on the seeded inputs. Prints milliseconds. */
#include <time.h>

#include "edge_release.h"

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int count, char **arguments) {
    static double times[100000];
    edge_release release;
    if (count != 2 || edge_release_open(&release, arguments[1]) || chdir(arguments[1])) return 1;
    FILE *cases = fopen("check.bin", "rb");
    for (int i = 0; i < release.input_count; i++) {
        if (!cases || !fread(release.inputs[i], release.about_inputs[i].bytes, 1, cases)) return 1;
    }
    int runs = 0;
    for (double end = now_ms() + 30, began; runs < 100000 && ((began = now_ms()) < end || runs < 9);) {
        if (edge_release_run(&release)) return 1;
        times[runs++] = now_ms() - began;
    }
    for (int i = 0; i < runs; i++) printf("%.6f\n", times[i]);
    return 0;
}
