/* runner STORE
 *     answers requests from standard input.
 * runner STORE INSTALLER OFFSET REQUESTS_SHA256 RUNNER_SHA256
 *     answers the requests that an installer holds from that offset on. */
#include "posix.h"

int main(int count, char **arguments) {
    if (count != 2 && count != 6) {
        fprintf(stderr, "This is Edgewright's runner. The `edge` command and its installers start it.\n");
        return 2;
    }
    const int installs = count == 6;
    int input = installs ? open(arguments[2], O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    open_link(input, installs);
    digest identity = hash_file(arguments[0], 0);
    if (installs) {
        off_t offset = (off_t)strtoll(arguments[3], NULL, 10);
        if (strcmp(hash_file(arguments[2], offset).text, arguments[4]) || strcmp(identity.text, arguments[5])) {
            refuse(EDGE_DAMAGED, "this installer is damaged; copy it again");
        }
        lseek(input, offset, SEEK_SET);
    }
    start_folder = getcwd(NULL, 0);
    must(chdir(arguments[1]) == 0 && (store_root = getcwd(NULL, 0)), "enter", arguments[1]);
    start_checker();
    watch_link();
    edge_serve(identity.text);
    platform_exit(store_is_locked());
}
