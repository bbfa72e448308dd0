/* Preloaded into a runner, this kills it, or fails the call, at its Nth change to the disk. N, and 0 or an
 * errno, are in the file $TRIPWIRE. The count of changes so far goes to $TRIPWIRE.count. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int trips(void) {
    static int count;
    int target = 0, error = 0;
    char name[4096];
    if (!getenv("TRIPWIRE") || !strstr(program_invocation_name, ".objects/")) return 0;
    snprintf(name, sizeof name, "%s.count", getenv("TRIPWIRE"));
    FILE *file = fopen(name, "w");
    fprintf(file, "%d", ++count);
    fclose(file);
    file = fopen(getenv("TRIPWIRE"), "r");
    int read = fscanf(file, "%d %d", &target, &error);
    fclose(file);
    if (read != 2 || count != target) return 0;
    if (!error) raise(SIGKILL);
    errno = error;
    return 1;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
int rename(const char *a, const char *b) { return trips() ? -1 : REAL(rename)(a, b); }
int link(const char *a, const char *b) { return trips() ? -1 : REAL(link)(a, b); }
int symlink(const char *a, const char *b) { return trips() ? -1 : REAL(symlink)(a, b); }
int mkdir(const char *a, mode_t mode) { return trips() ? -1 : REAL(mkdir)(a, mode); }
int unlinkat(int at, const char *a, int flags) { return trips() ? -1 : REAL(unlinkat)(at, a, flags); }
int fsync(int file) { return trips() ? -1 : REAL(fsync)(file); }

ssize_t write(int file, const void *data, size_t size) {
    struct stat status;
    int to_disk = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
    return to_disk && trips() ? -1 : REAL(write)(file, data, size);
}
