/* runner STORE                          answers requests from standard input
 * runner STORE INSTALLER OFFSET SHA256  answers the requests that an installer holds from that offset on */
#include "posix.h"

int main(int count, char **arguments) {
    if (count != 2 && count != 5) {
        fprintf(stderr, "This is Edgewright's runner. The `edge` command and its installers start it.\n");
        return 2;
    }
    const int installs = count == 5;
    int input = installs ? open(arguments[2], O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    open_link(input, installs);
    if (installs) {
        off_t offset = (off_t)strtoll(arguments[3], NULL, 10);
        if (strcmp(hash_file(arguments[2], offset).text, arguments[4])) {
            refuse(EDGE_DAMAGED, "this installer is damaged; copy it again");
        }
        lseek(input, offset, SEEK_SET);
    }
    digest identity = hash_file(arguments[0], 0);
    start_folder = getcwd(NULL, 0);
    must(chdir(arguments[1]) == 0 && (store_root = getcwd(NULL, 0)), "enter", arguments[1]);
    edge_serve(identity.text);
    platform_exit(store_is_locked());
}
