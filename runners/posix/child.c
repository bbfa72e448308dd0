/* What may crash or hang runs in a child process, with a time limit: the self-check, and the user's command. */
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/wait.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "posix.h"

static _Atomic pid_t checker;
static int checker_line = -1; /* a release's folder goes down it, and the verdict comes back */
static const char passed[] = "passed"; /* a library that calls exit(0) has not passed */

/* `victim` is what to kill when the time is up: the child, or its process group. */
static edge_error await_child(pid_t child, pid_t victim, int seconds) {
    if (child < 0) return edge_fail("it could not be started: %s", strerror(errno));
    uint64_t deadline = platform_clock() + (uint64_t)seconds * 1000000000u;
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (platform_clock() > deadline) {
            kill(victim, SIGKILL);
            kill(child, SIGKILL);
            waitpid(child, &status, 0);
            return edge_fail("it did not finish in %d s", seconds);
        }
        poll(NULL, 0, 2);
    }
    if (WIFSIGNALED(status)) return edge_fail("it crashed (%s)", strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) ? edge_fail("it ended with status %d", WEXITSTATUS(status)) : NULL;
}

static edge_error check_here(void) {
    edge_instance model;
    const void *cases;
    size_t size;
    edge_error error = platform_prepare(&model);
    if (!error) error = edge_runtime.open(&model);
    if (!error) error = platform_cases(&cases, &size);
    return error ? error : edge_self_check(&model, cases, size);
}

void start_checker(void) {
    int ends[2];
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && (checker = fork()) >= 0, "start a process in", "");
    close(ends[checker == 0 ? 0 : 1]);
    if (checker) {
        checker_line = ends[0];
        fcntl(checker_line, F_SETFD, FD_CLOEXEC);
        return;
    }
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    close_link_in_child();
    path folder;
    if (recv(ends[1], &folder, sizeof folder, MSG_WAITALL) == sizeof folder) {
        edge_error error = chdir(folder.text) ? "its folder is missing" : check_here();
        write_all(ends[1], error ? error : passed, strlen(error ? error : passed));
    }
    _exit(0);
}

void stop_checker(void) {
    pid_t child = atomic_exchange(&checker, 0);
    if (child > 0 && kill(child, SIGKILL) == 0) waitpid(child, NULL, 0);
}

edge_error check_release(path folder, int seconds) {
    static char verdict[2048];
    if (checker <= 0) return "a runner checks only one release";
    write_all(checker_line, &folder, sizeof folder);
    edge_error error = await_child(checker, checker, seconds);
    checker = 0;
    ssize_t size = recv(checker_line, verdict, sizeof verdict - 1, MSG_DONTWAIT);
    if (error || size <= 0) return error ? error : "it ended without an answer";
    verdict[size] = 0;
    return strcmp(verdict, passed) ? verdict : NULL;
}

/* The output goes to a file, not a pipe, so that an app which the command starts can go on writing. */
edge_error run_command(const char *command, const char *model, int seconds) {
    path name = join("%s/after_activate.log", model);
    unlink(name.text);
    int log = open(name.text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0) log = open("/dev/null", O_RDWR | O_CLOEXEC);
    char *current;
    if (asprintf(&current, "%s/%s/current", store_root, model) < 0) return "the device is out of memory";
    pid_t child = fork();
    if (child == 0) {
        close_link_in_child();
        setsid();
        signal(SIGPIPE, SIG_DFL);
        signal(SIGHUP, SIG_DFL);
        signal(SIGXFSZ, SIG_DFL);
        dup2(log, STDOUT_FILENO);
        dup2(log, STDERR_FILENO);
        setenv("EDGE_MODEL", strchr(model, '/') + 1, 1);
        setenv("EDGE_MODEL_DIR", current, 1);
        if (chdir(start_folder ? start_folder : "/") == 0) execl("/bin/sh", "sh", "-c", command, (char *)NULL);
        _exit(127);
    }
    free(current);
    edge_error error = await_child(child, -child, seconds);
    char tail[512] = "";
    off_t end = lseek(log, 0, SEEK_END), room = (off_t)sizeof tail - 1;
    ssize_t size = pread(log, tail, (size_t)room, end > room ? end - room : 0);
    close(log);
    while (size > 0 && tail[size - 1] == '\n') tail[--size] = 0;
    return error && size > 0 ? edge_fail("%s, saying: %s", error, tail) : error;
}
