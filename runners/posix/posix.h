/* What the parts of the runner share on an operating system. They work in the store's folder:
 *
 *   .format  .lock
 *   .objects/SHA256[.part]       every file once, by content
 *   models/NAME/releases/ID/     hard links to those
 *   models/NAME/current          a symbolic link to the active release
 *   models/NAME/history          the releases before it, newest first
 *   .scratch/                    laid out like a model, for releases that are only tried
 */
#ifndef EDGE_POSIX_H
#define EDGE_POSIX_H

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../serve.h"

#define DIGEST_LENGTH 64
#define ID_LENGTH 16
#define NAME_LIMIT 128
#define FILE_NAME_LIMIT 200
#define SCRATCH ".scratch"
#define MANIFEST "manifest.json"
#define SUMS "SHA256SUMS"

/* Returned by value, so that paths are built in expressions. Every part of one has a limit far below this. */
typedef struct { char text[1024]; } path;
typedef struct { char text[DIGEST_LENGTH + 1]; } digest;
typedef struct { char text[ID_LENGTH + 1]; } release_id;

/* link.c */
void open_link(int input, int speak); /* `speak`: notes and errors go to stderr, for a person */
void watch_link(void);
void close_link_in_child(void);
void limit_idling(int seconds);  /* exits if no byte comes for this long; 0 lifts the limit */
void outlive_link(int outlive);  /* while set, a lost link does not end the runner */
void note(const char *text);
void refuse(enum edge_cause cause, const char *format, ...) __attribute__((noreturn, format(printf, 2, 3)));

/* sha256.c */
typedef struct {
    uint32_t state[8];
    uint64_t size;
    uint8_t block[64];
} sha256;
void sha256_start(sha256 *hash);
void sha256_add(sha256 *hash, const void *data, size_t size);
digest sha256_finish(sha256 *hash);

/* files.c */
path join(const char *format, ...) __attribute__((format(printf, 1, 2)));
void must(int succeeded, const char *action, const char *file); /* or else refuses, with errno's reason */
int is_hex(const char *text, size_t count);
int write_all(int file, const void *data, size_t size);
char *read_text(const char *file); /* to be freed; NULL if it cannot be read */
int replace_file(const char *file, const char *text);
int hash_rest(int file, sha256 *hash);
digest hash_file(const char *file, off_t from); /* empty if it cannot be read */
void make_folder(const char *folder);
void sync_folder(const char *folder);
void remove_tree(const char *folder);

/* child.c */
void start_checker(void); /* before any thread: a process forked after one cannot safely start its own */
void stop_checker(void);
edge_error check_release(path folder, int seconds);
edge_error run_command(const char *command, const char *model, int seconds);

/* store.c */
extern char *store_root, *start_folder;
void lock_store(int seconds);
void unlock_store(void);
int store_is_locked(void);
void collect_garbage(void);
void take_text(char *text, size_t limit);
path take_model(void);
int is_file_name(const char *name);
void begin_upload(void);
void put_chunk(void);
release_id stage_upload(path *model);

#endif
