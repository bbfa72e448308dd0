/* Files and folders. */
#include <dirent.h>
#include <stdarg.h>

#include "posix.h"

#define TEXT_LIMIT (1 << 20)

path join(const char *format, ...) {
    path result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

void must(int succeeded, const char *action, const char *file) {
    if (succeeded) return;
    const char *advice = "";
    if (errno == ENOSPC || errno == EDQUOT) advice = ". Free some space, or name another disk with --remote-dir";
    if (errno == EROFS || errno == EACCES) advice = ". Name a folder that can be written with --remote-dir";
    const char *root = store_root ? store_root : "";
    refuse(EDGE_FAILED, "cannot %s %s%s%s: %s%s", action, root, *root ? "/" : "", file, strerror(errno), advice);
}

int is_hex(const char *text, size_t count) { return strspn(text, "0123456789abcdef") >= count; }

int write_all(int file, const void *data, size_t size) {
    for (const char *at = data; size;) {
        ssize_t count = write(file, at, size);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return 0;
        at += count;
        size -= (size_t)count;
    }
    return 1;
}

char *read_text(const char *name) {
    FILE *file = fopen(name, "re");
    if (!file) return NULL;
    char *text = malloc(TEXT_LIMIT + 1);
    if (text) text[fread(text, 1, TEXT_LIMIT, file)] = 0;
    fclose(file);
    return text;
}

int replace_file(const char *name, const char *text) {
    path fresh = join("%s.new", name);
    int file = open(fresh.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    if (file < 0) return 0;
    int written = write_all(file, text, strlen(text)) && fsync(file) == 0;
    close(file);
    return written && rename(fresh.text, name) == 0;
}

int hash_rest(int file, sha256 *hash) {
    static char buffer[1 << 16];
    ssize_t count;
    while ((count = read(file, buffer, sizeof buffer)) > 0) sha256_add(hash, buffer, (size_t)count);
    return count == 0;
}

digest hash_file(const char *name, off_t from) {
    digest result = {""};
    sha256 hash;
    sha256_start(&hash);
    int file = open(name, O_RDONLY | O_CLOEXEC);
    if (file < 0) return result;
    if (lseek(file, from, SEEK_SET) == from && hash_rest(file, &hash)) result = sha256_finish(&hash);
    close(file);
    return result;
}

void sync_folder(const char *folder) {
    int file = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    must(file >= 0 && (fsync(file) == 0 || errno == EINVAL), "sync", folder);
    close(file);
}

/* With its parents, each of which is on the disk before anything is put in it. */
void make_folder(const char *folder) {
    if (access(folder, F_OK) == 0) return;
    const char *slash = strrchr(folder, '/');
    path parent = slash ? join("%.*s", (int)(slash - folder), folder) : join(".");
    if (slash) make_folder(parent.text);
    must(mkdir(folder, 0755) == 0, "make", folder);
    sync_folder(parent.text);
}

/* Symbolic links are removed, never followed. */
static void remove_at(int parent, const char *name) {
    if (unlinkat(parent, name, 0) == 0) return;
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (!listing) return;
    for (struct dirent *entry; (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..")) remove_at(folder, entry->d_name);
    }
    closedir(listing);
    unlinkat(parent, name, AT_REMOVEDIR);
}

void remove_tree(const char *folder) { remove_at(AT_FDCWD, folder); }
