/* A QEMU plugin that counts how often each block of a one-threaded program runs.
 *
 * Whenever the program calls read(), a phase ends: one line of "address instructions runs" triples is
 * added to the file that the argument out=PATH names. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* QEMU's packages ship no header for plugins. */
typedef uint64_t plugin_id;
struct translation;
uint64_t qemu_plugin_tb_vaddr(const struct translation *);
size_t qemu_plugin_tb_n_insns(const struct translation *);
void qemu_plugin_register_vcpu_tb_trans_cb(plugin_id, void (*)(plugin_id, struct translation *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct translation *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_syscall_cb(plugin_id, void (*)(plugin_id, unsigned, int64_t, ...));
int qemu_plugin_version = 2;

enum { READ = 63 }; /* on aarch64 */

typedef struct block {
    uint64_t address, instructions, runs;
    struct block *next;
} block;

static block *blocks;
static FILE *out;

static void on_run(unsigned cpu, void *which) { ((block *)which)->runs++; }

static void on_translation(plugin_id id, struct translation *code) {
    block *made = malloc(sizeof *made);
    *made = (block){qemu_plugin_tb_vaddr(code), qemu_plugin_tb_n_insns(code), 0, blocks};
    blocks = made;
    qemu_plugin_register_vcpu_tb_exec_cb(code, on_run, 0, made);
}

static void on_syscall(plugin_id id, unsigned cpu, int64_t number, ...) {
    if (number != READ) return;
    for (block *b = blocks; b; b->runs = 0, b = b->next) {
        if (b->runs) fprintf(out, "%" PRIu64 " %" PRIu64 " %" PRIu64 " ", b->address, b->instructions, b->runs);
    }
    fputc('\n', out);
    fflush(out);
}

int qemu_plugin_install(plugin_id id, const void *info, int argc, char **argv) {
    if (argc != 1 || strncmp(argv[0], "out=", 4) || !(out = fopen(argv[0] + 4, "w"))) return 1;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
    return 0;
}
