/* The store's lock and its objects: takes an upload, and lays it out as a release. */
#include <dirent.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#include "posix.h"

#define STORE_FORMAT 1
#define MAX_FILES 1024
#define FILE_LIMIT (1ull << 40)
#define SPARE_BYTES (128 << 10) /* for the folders, the history and the links */

typedef struct {
    digest sum;
    char name[FILE_NAME_LIMIT + 1];
    uint64_t size, held;
    int whole;
} entry;

char *store_root, *start_folder;
static int lock = -1;

static struct {
    path model;
    entry files[MAX_FILES];
    uint32_t count;
    entry *open; /* the file that `part` and `hash` belong to */
    int part;
    sha256 hash;
} upload;

/* The kernel drops the lock with the process, however that ends. */
void lock_store(int seconds) {
    if (lock >= 0) edge_malformed();
    lock = open(".lock", O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    must(lock >= 0, "write", ".lock");
    for (int64_t waited_ms = 0; flock(lock, LOCK_EX | LOCK_NB); waited_ms += 20) {
        must(errno == EWOULDBLOCK || errno == EINTR, "lock", ".lock");
        if (waited_ms == 0) note("waiting for another deploy");
        if (waited_ms / 1000 >= seconds) {
            refuse(EDGE_FAILED, "another deploy is still at work after %d s; try again when it is done", seconds);
        }
        poll(NULL, 0, 20);
    }
    char *format = read_text(".format");
    if (!format) must(replace_file(".format", join("%d\n", STORE_FORMAT).text), "write", ".format");
    if (format && atoi(format) > STORE_FORMAT) {
        refuse(EDGE_FAILED, "%s was written by a newer Edgewright; upgrade, and build again", store_root);
    }
    free(format);
}

void unlock_store(void) {
    close(lock);
    lock = -1;
    limit_idling(0);
}

int store_is_locked(void) { return lock >= 0; }

void take_text(char *text, size_t limit) {
    uint32_t size = edge_take_u32();
    if (size > limit) edge_malformed();
    edge_take(text, size);
    text[size] = 0;
    if (strlen(text) != size) edge_malformed();
}

/* The folder of the model that the request names. No name stands for the scratch releases. */
path take_model(void) {
    char name[NAME_LIMIT + 1];
    take_text(name, NAME_LIMIT);
    for (const char *at = name; *at; at++) {
        if (*at == '/' || (unsigned char)*at < ' ' || *name == '.') edge_malformed();
    }
    return *name ? join("models/%s", name) : join(SCRATCH);
}

/* A relative path with no part that is empty or starts with a dot. */
int is_file_name(const char *name) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._+-/";
    size_t size = strlen(name);
    return size && size <= FILE_NAME_LIMIT && strspn(name, allowed) == size && !strchr("./", *name) &&
           name[size - 1] != '/' && !strstr(name, "/.") && !strstr(name, "//");
}

static path object_path(const entry *file) { return join(".objects/%s", file->sum.text); }

static path part_path(const entry *file) { return join(".objects/%s.part", file->sum.text); }

/* Removes the objects that no release links to, except those of the upload in hand. */
void collect_garbage(void) {
    DIR *objects = opendir(".objects");
    if (!objects) return;
    for (struct dirent *found; (found = readdir(objects));) {
        struct stat status;
        int keep = !is_hex(found->d_name, DIGEST_LENGTH);
        for (uint32_t i = 0; i < upload.count && !keep; i++) {
            keep = !strncmp(found->d_name, upload.files[i].sum.text, DIGEST_LENGTH);
        }
        if (!keep && fstatat(dirfd(objects), found->d_name, &status, 0) == 0 && status.st_nlink == 1) {
            unlinkat(dirfd(objects), found->d_name, 0);
        }
    }
    closedir(objects);
}

static void open_part(entry *file, uint64_t offset) {
    path name = part_path(file);
    if (upload.open) close(upload.part);
    upload.open = file;
    upload.part = open(name.text, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    sha256_start(&upload.hash);
    must(upload.part >= 0 && ftruncate(upload.part, (off_t)offset) == 0 && hash_rest(upload.part, &upload.hash),
         "write", name.text);
    file->held = offset;
}

/* A part that failed must not fill the disk under the app that is running. */
static void must_write(int succeeded, const entry *file) {
    if (succeeded) return;
    int reason = errno;
    unlink(part_path(file).text);
    errno = reason;
    must(0, "write", join(".objects (%s)", file->name).text);
}

static void finish_part(entry *file) {
    if (strcmp(sha256_finish(&upload.hash).text, file->sum.text)) {
        unlink(part_path(file).text);
        refuse(EDGE_DAMAGED, "%s arrived damaged: its checksum is wrong", file->name);
    }
    must_write(fsync(upload.part) == 0 && rename(part_path(file).text, object_path(file).text) == 0, file);
    close(upload.part);
    upload.open = NULL;
    for (uint32_t i = 0; i < upload.count; i++) {
        upload.files[i].whole |= !strcmp(upload.files[i].sum.text, file->sum.text);
    }
}

/* An object is read again at every deploy: SD cards do lose bits. */
static void find_held(entry *file) {
    struct stat status;
    file->whole = !strcmp(hash_file(object_path(file).text, 0).text, file->sum.text);
    if (file->whole) {
        file->held = file->size;
    } else if (file->size == 0) {
        open_part(file, 0);
        finish_part(file);
    } else {
        file->held = stat(part_path(file).text, &status) ? 0 : (uint64_t)status.st_size;
        if (file->held >= file->size) file->held = file->size - 1;
    }
}

static void take_entry(entry *file) {
    take_text(file->sum.text, DIGEST_LENGTH);
    take_text(file->name, FILE_NAME_LIMIT);
    file->size = edge_take_u64();
    if (!is_hex(file->sum.text, DIGEST_LENGTH) || !is_file_name(file->name) || file->size > FILE_LIMIT) {
        edge_malformed();
    }
}

void begin_upload(void) {
    static uint64_t held[MAX_FILES];
    upload.model = take_model();
    uint32_t lock_seconds = edge_take_u32(), idle_seconds = edge_take_u32(), count = edge_take_u32();
    if (count == 0 || count > MAX_FILES) edge_malformed();
    for (uint32_t i = 0; i < count; i++) take_entry(&upload.files[i]);
    edge_taken();
    if (strcmp(upload.files[count - 1].name, MANIFEST)) edge_malformed();

    lock_store((int)lock_seconds);
    limit_idling((int)idle_seconds); /* a link can die without a word, and the lock must not stay */
    upload.count = count;
    make_folder(".objects");
    collect_garbage();
    uint64_t missing = 0;
    for (uint32_t i = 0; i < count; i++) {
        find_held(&upload.files[i]);
        held[i] = upload.files[i].held;
        missing += upload.files[i].size - held[i];
    }
    struct statvfs disk;
    if (missing && statvfs(".objects", &disk) == 0 && disk.f_blocks) {
        uint64_t room = (uint64_t)(geteuid() ? disk.f_bavail : disk.f_bfree) * disk.f_frsize;
        if (room < missing + SPARE_BYTES) {
            refuse(EDGE_FAILED,
                   "the disk is full: the release needs %.1f MB more in %s, and %.1f MB are free. "
                   "Free some space, or name another disk with --remote-dir",
                   (double)(missing + SPARE_BYTES) / 1e6, store_root, (double)room / 1e6);
        }
    }
    edge_send(EDGE_DONE, held, count * sizeof *held);
}

/* A chunk continues its file or starts it again. One for a file that is whole already is passed over. */
void put_chunk(void) {
    static char buffer[1 << 17];
    uint32_t index = edge_take_u32();
    uint64_t offset = edge_take_u64();
    if (index >= upload.count) edge_malformed();
    entry *file = &upload.files[index];
    if (!file->whole) {
        if ((offset && offset != file->held) || edge_left() > file->size - offset) edge_malformed();
        if (file != upload.open || offset == 0) open_part(file, offset);
    }
    while (edge_left()) {
        size_t size = edge_left() < sizeof buffer ? edge_left() : sizeof buffer;
        edge_take(buffer, size);
        if (file->whole) continue;
        must_write(write_all(upload.part, buffer, size), file);
        sha256_add(&upload.hash, buffer, size);
        file->held += size;
    }
#ifdef __linux__
    /* The disk works while the link does, which leaves little for the fsync at the end. */
    if (!file->whole) sync_file_range(upload.part, (off_t)offset, 0, SYNC_FILE_RANGE_WRITE);
#endif
    if (!file->whole && file->held == file->size) finish_part(file);
}

/* A file that is already there stays, or is replaced in one step: this may be mending the active release. */
static void link_file(const entry *file, const char *release) {
    path object = object_path(file), name = join("%s/%s", release, file->name), fresh = join("%s/.new", release);
    path folder = join("%.*s", (int)(strrchr(name.text, '/') - name.text), name.text);
    struct stat wanted, found;
    must(stat(object.text, &wanted) == 0, "find", object.text);
    if (lstat(name.text, &found) == 0 && found.st_ino == wanted.st_ino) return;
    make_folder(folder.text);
    unlink(fresh.text);
    mode_t mode = strcmp(file->name, "runner") ? 0444 : 0555; /* releases share it, so no one may write it */
    must(chmod(object.text, mode) == 0 && link(object.text, fresh.text) == 0 && rename(fresh.text, name.text) == 0,
         "link", name.text);
    int linked = open(name.text, O_RDONLY | O_CLOEXEC); /* the runner came through a shell, unsynced */
    must(linked >= 0 && fsync(linked) == 0, "sync", name.text);
    close(linked);
    if (strchr(file->name, '/')) sync_folder(folder.text);
}

/* A release is named by the checksum of its manifest, which holds those of its other files. */
release_id stage_upload(path *model) {
    if (upload.count == 0) edge_malformed();
    for (uint32_t i = 0; i < upload.count; i++) {
        if (!upload.files[i].whole) refuse(EDGE_FAILED, "%s did not arrive whole", upload.files[i].name);
    }
    release_id id = {""};
    memcpy(id.text, upload.files[upload.count - 1].sum.text, ID_LENGTH);
    path release = join("%s/releases/%s", upload.model.text, id.text);
    for (uint32_t i = 0; i < upload.count; i++) link_file(&upload.files[i], release.text);
    sync_folder(release.text);
    upload.count = 0;
    *model = upload.model;
    return id;
}
