/* What disturbs a timing: heat, the clock, the governor, and a Raspberry Pi's firmware. Also peak memory. */
#include <glob.h>
#include <sys/resource.h>

#include "posix.h"

typedef struct { char text[32]; } word;

static char readings[1 << 16];
static size_t readings_size;

static word read_word(const char *name) {
    word result = {""};
    int file = open(name, O_RDONLY | O_CLOEXEC);
    if (file < 0) return result;
    if (read(file, result.text, sizeof result.text - 1) > 0) result.text[strcspn(result.text, " \n")] = 0;
    close(file);
    return result;
}

/* The word of the matching file that holds the largest number, or "-". */
static word largest(const char *pattern) {
    const char *root = getenv("EDGEWRIGHT_SYSFS"); /* for a container that mounts it elsewhere */
    word best = {"-"};
    glob_t found;
    if (glob(join("%s/%s", root ? root : "/sys", pattern).text, 0, NULL, &found)) return best;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        word next = read_word(found.gl_pathv[i]);
        if (*next.text && (!strcmp(best.text, "-") || atol(next.text) > atol(best.text))) best = next;
    }
    globfree(&found);
    return best;
}

/* A line holds the run, millidegrees, kHz, the governor and the throttle flags in hexadecimal. */
void platform_take_reading(uint32_t run) {
    if (run == 0) readings_size = 0;
    word clock = largest("devices/system/cpu/cpufreq/policy*/cpuinfo_cur_freq"); /* measured, but only for root */
    if (!strcmp(clock.text, "-")) clock = largest("devices/system/cpu/cpufreq/policy*/scaling_cur_freq");
    path line = join("%u %s %s %s %s\n", (unsigned)run, largest("class/thermal/thermal_zone*/temp").text, clock.text,
                     largest("devices/system/cpu/cpufreq/policy*/scaling_governor").text,
                     largest("devices/platform/soc*/*firmware/get_throttled").text);
    size_t size = strlen(line.text);
    if (size > sizeof readings - readings_size) return;
    memcpy(readings + readings_size, line.text, size);
    readings_size += size;
}

void platform_send_readings(void) { edge_send(EDGE_DONE, readings, readings_size); }

uint64_t platform_peak_memory(void) {
#ifdef __linux__
    /* getrusage would count the process that this one was forked from. */
    char *status = read_text("/proc/self/status");
    const char *line = status ? strstr(status, "VmHWM:") : NULL;
    uint64_t bytes = line ? strtoull(line + 6, NULL, 10) * 1024 : 0;
    free(status);
    return bytes;
#else
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (uint64_t)usage.ru_maxrss;
#endif
}
