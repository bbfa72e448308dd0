/* Activates, rolls back, prunes and removes releases. `current` changes by one rename, once all that it will
 * point to is on the disk. The history is written first and read without the current release, so a power cut
 * between the two does no harm. */
#include <dirent.h>
#include <sys/file.h>

#include "posix.h"

#define MAX_KEPT 64
#define COMMAND_LIMIT 8192

typedef struct {
    release_id current; /* empty if there is none */
    release_id earlier[MAX_KEPT];
    int count;
} history;

typedef struct {
    int check_seconds, command_seconds;
    char command[COMMAND_LIMIT + 1];
} policy;

static int attached = -1; /* the release that LOAD opens; a shared lock on it keeps it from being pruned */

static int is_id(const char *text) { return strlen(text) == ID_LENGTH && is_hex(text, ID_LENGTH); }

static path release_path(const char *model, const char *id) { return join("%s/releases/%s", model, id); }

static int holds(const history *past, const char *id) {
    int found = !strcmp(past->current.text, id);
    for (int i = 0; i < past->count; i++) found |= !strcmp(past->earlier[i].text, id);
    return found;
}

static void append(history *past, const char *id, int limit) {
    if (past->count < limit && is_id(id) && !holds(past, id)) strcpy(past->earlier[past->count++].text, id);
}

static history read_history(const char *model) {
    history past = {.count = 0};
    char target[64] = "", *rest;
    if (readlink(join("%s/current", model).text, target, sizeof target - 1) > 9 && is_id(target + 9)) {
        strcpy(past.current.text, target + 9); /* after "releases/" */
    }
    char *text = read_text(join("%s/history", model).text);
    for (char *id = text ? strtok_r(text, "\n", &rest) : NULL; id; id = strtok_r(NULL, "\n", &rest)) {
        if (is_id(id) && access(release_path(model, id).text, F_OK) == 0) append(&past, id, MAX_KEPT);
    }
    free(text);
    return past;
}

static int write_history(const char *model, const history *past) {
    char text[MAX_KEPT * (ID_LENGTH + 1) + 1] = "";
    for (int i = 0; i < past->count; i++) sprintf(text + strlen(text), "%s\n", past->earlier[i].text);
    return replace_file(join("%s/history", model).text, text);
}

/* The same releases with `id` as the current one, and at most `limit` before it. */
static history led_by(const history *past, const char *id, int limit) {
    history next = {.count = 0};
    strcpy(next.current.text, id);
    append(&next, past->current.text, limit);
    for (int i = 0; i < past->count; i++) append(&next, past->earlier[i].text, limit);
    return next;
}

static void point_at(const char *model, const char *id) {
    path current = join("%s/current", model), fresh = join("%s/current.new", model);
    unlink(fresh.text);
    if (*id) {
        must(symlink(join("releases/%s", id).text, fresh.text) == 0 && rename(fresh.text, current.text) == 0,
             "switch", current.text);
    } else {
        must(unlink(current.text) == 0 || errno == ENOENT, "remove", current.text);
    }
    sync_folder(model);
}

static void prune(const char *model, const history *kept, int spare_those_in_use) {
    DIR *releases = opendir(join("%s/releases", model).text);
    for (struct dirent *found; releases && (found = readdir(releases));) {
        if (!is_id(found->d_name) || holds(kept, found->d_name)) continue;
        path release = release_path(model, found->d_name);
        int folder = open(release.text, O_RDONLY | O_CLOEXEC);
        if (!spare_those_in_use || flock(folder, LOCK_EX | LOCK_NB) == 0) remove_tree(release.text);
        close(folder);
    }
    if (releases) closedir(releases);
}

/* Only what the runner made: a folder that holds anything else stays. */
static void erase(const char *model, int spare_those_in_use) {
    static const char *const files[] = {"history", "history.new", "activating", "after_activate.log"};
    point_at(model, "");
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) unlink(join("%s/%s", model, files[i]).text);
    prune(model, &(history){.count = 0}, spare_those_in_use);
    rmdir(join("%s/releases", model).text);
    rmdir(model);
}

static void verify_files(const char *model, const char *id) {
    path release = release_path(model, id), sums = join("%s/" SUMS, release.text);
    char *text = read_text(sums.text), *rest;
    /* The manifest is on the last line, so a list that names it was not cut short. */
    const char *damaged = text && strstr(text, id) ? NULL : SUMS;
    for (char *line = damaged ? NULL : strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *name = strlen(line) > DIGEST_LENGTH + 2 ? line + DIGEST_LENGTH + 2 : "";
        digest sum = hash_file(join("%s/%s", release.text, name).text, 0);
        if (!is_file_name(name) || strncmp(sum.text, line, DIGEST_LENGTH)) damaged = name;
    }
    if (damaged) refuse(EDGE_FAILED, "%s of release %s is damaged; deploy that release again", damaged, id);
    free(text);
}

static void take_policy(policy *rules) {
    rules->check_seconds = (int)(edge_take_u32() & 0xffffff);
    rules->command_seconds = (int)(edge_take_u32() & 0xffffff);
    take_text(rules->command, COMMAND_LIMIT);
    edge_taken();
}

static edge_error restart_app(const char *model, const policy *rules) {
    if (!*rules->command) return NULL;
    note("running after_activate");
    return run_command(rules->command, model, rules->command_seconds);
}

static void attach(const char *model, const char *id) {
    stop_checker();
    attached = open(release_path(model, id).text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    must(attached >= 0 && flock(attached, LOCK_SH) == 0 && fchdir(attached) == 0, "open", model);
}

static void abandon(const char *model, const history *past) {
    if (*past->current.text) prune(model, past, 1);
    else erase(model, 1);
    collect_garbage();
}

static void undo_activation(const char *model, const history *past, const policy *rules, edge_error error) {
    path reason = join("%s", error);
    point_at(model, past->current.text);
    write_history(model, past);
    edge_error again = *past->current.text ? restart_app(model, rules) : NULL;
    if (!again) unlink(join("%s/activating", model).text);
    abandon(model, past);
    if (!*past->current.text) {
        refuse(EDGE_FAILED, "after_activate failed: %s. The release was taken out again", reason.text);
    }
    refuse(EDGE_FAILED, "after_activate failed: %s. Rolled back to release %s%s", reason.text, past->current.text,
           again ? ", where it failed too" : "");
}

static history without_current(const history *past) {
    history before = {.current = past->earlier[0]};
    for (int i = 1; i < past->count; i++) append(&before, past->earlier[i].text, MAX_KEPT);
    return before;
}

static void activate(const char *model, const char *id, const history *past, const policy *rules) {
    path marker = join("%s/activating", model);
    if (rules->check_seconds) {
        note("checking");
        edge_error error = check_release(release_path(model, id), rules->check_seconds);
        if (error) {
            abandon(model, past);
            refuse(EDGE_FAILED, "release %s failed its self-check: %s. The active release was not changed", id, error);
        }
    }
    /* From here on the app may be restarting, so the work is finished even if the host goes away. */
    outlive_link(1);
    history next = led_by(past, id, MAX_KEPT);
    must(write_history(model, &next), "write the history of", model);
    if (*rules->command) must(replace_file(marker.text, ""), "write", marker.text);
    sync_folder(model);
    point_at(model, id);
    edge_error error = restart_app(model, rules);
    if (error) {
        int resumed = !strcmp(past->current.text, id) && past->count;
        history before = resumed ? without_current(past) : *past;
        undo_activation(model, &before, rules, error);
    }
    unlink(marker.text);
}

static void commit(void) {
    static policy rules;
    uint32_t keep = edge_take_u32();
    take_policy(&rules);
    if (keep < 1 || keep > MAX_KEPT) edge_malformed();
    path model;
    release_id id = stage_upload(&model);
    if (!strcmp(model.text, SCRATCH)) rules.command[0] = 0;
    else if (!rules.check_seconds) edge_malformed();

    history past = read_history(model.text);
    /* The marker outlives a deploy that died between the switch and the end of after_activate. */
    int changes = strcmp(past.current.text, id.text) || access(join("%s/activating", model.text).text, F_OK) == 0;
    if (changes) activate(model.text, id.text, &past, &rules);
    history kept = led_by(&past, id.text, (int)keep - 1);
    if (kept.count < led_by(&past, id.text, MAX_KEPT).count) write_history(model.text, &kept);
    prune(model.text, &kept, 1);
    collect_garbage();
    attach(model.text, id.text);
    unlock_store();
    outlive_link(0);
    if (strcmp(model.text, SCRATCH)) note(changes ? "activated" : "unchanged");
    edge_send(EDGE_DONE, store_root, strlen(store_root));
}

/* The host starts the runner of the release that it names, since only that one can check it. */
static void roll_back(void) {
    static policy rules;
    release_id id;
    path model = take_model();
    take_text(id.text, ID_LENGTH);
    int lock_seconds = (int)edge_take_u32();
    take_policy(&rules);
    if (!strcmp(model.text, SCRATCH)) edge_malformed();
    lock_store(lock_seconds);
    history past = read_history(model.text);
    if (!past.count || strcmp(past.earlier[0].text, id.text)) {
        refuse(EDGE_FAILED, "another command changed the releases meanwhile; see `edge status`");
    }
    note("checking");
    verify_files(model.text, id.text);
    edge_error error = check_release(release_path(model.text, id.text), rules.check_seconds);
    if (error) {
        refuse(EDGE_FAILED, "release %s failed its self-check: %s. The active release was not changed", id.text, error);
    }
    outlive_link(1);
    history before = without_current(&past);
    point_at(model.text, id.text);
    write_history(model.text, &before); /* a full disk must not stop a rollback */
    unlink(join("%s/activating", model.text).text);
    error = restart_app(model.text, &rules);
    if (error) refuse(EDGE_FAILED, "rolled back to release %s, but after_activate failed: %s", id.text, error);
    prune(model.text, &before, 1);
    collect_garbage();
    unlock_store();
    outlive_link(0);
    edge_send(EDGE_DONE, NULL, 0);
}

static void remove_model(void) {
    path model = take_model();
    int lock_seconds = (int)edge_take_u32();
    edge_taken();
    lock_store(lock_seconds);
    erase(model.text, 0);
    if (access(SCRATCH, F_OK) == 0) erase(SCRATCH, 1);
    collect_garbage();
    unlock_store();
    edge_send(EDGE_DONE, NULL, 0);
}

int platform_handle(int kind) {
    if (attached >= 0) return 0; /* the runner has left the store's folder */
    switch (kind) {
    case EDGE_BEGIN: begin_upload(); return 1;
    case EDGE_PUT: put_chunk(); return 1;
    case EDGE_COMMIT: commit(); return 1;
    case EDGE_ROLLBACK: roll_back(); return 1;
    case EDGE_REMOVE: remove_model(); return 1;
    default: return 0;
    }
}
