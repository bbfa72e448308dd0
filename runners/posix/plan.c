/* Reads the plan of the release in the working folder, and makes its buffers. */
#include <sched.h>
#include <sys/mman.h>

#include "posix.h"

#define PLAN_VERSION 1
#define MAX_TENSORS 1024
#define MAX_OPTIONS 32
#define MAX_MAPPINGS 16
#define BUFFER_LIMIT 0x7fffffffu /* an input or output must fit a frame */
#define SLACK 64

static edge_instance plan;
static int prepared;
static edge_tensor inputs[MAX_TENSORS], outputs[MAX_TENSORS];
static void *input_data[MAX_TENSORS], *output_data[MAX_TENSORS];
static struct { char key[64], value[256]; } options[MAX_OPTIONS];
static struct { void *data; size_t size; } mappings[MAX_MAPPINGS];
static int option_count, mapping_count;

static int parse_tensor(const char *text, edge_tensor *tensor) {
    int used;
    if (sscanf(text, " %c %d %lf %d%n", &tensor->kind, &tensor->item_size, &tensor->tolerance, &tensor->rank,
               &used) != 4) {
        return 0;
    }
    if (tensor->rank < 0 || tensor->rank > EDGE_MAX_RANK || tensor->item_size < 1 || tensor->item_size > 8) return 0;
    tensor->bytes = (size_t)tensor->item_size;
    for (int i = 0; i < tensor->rank; i++) {
        text += used;
        if (sscanf(text, "%zu%n", &tensor->shape[i], &used) != 1) return 0;
        if (__builtin_mul_overflow(tensor->bytes, tensor->shape[i], &tensor->bytes)) return 0;
    }
    return tensor->bytes <= BUFFER_LIMIT;
}

static int parse_line(const char *line) {
    if (!strncmp(line, "input ", 6)) {
        return plan.input_count < MAX_TENSORS && parse_tensor(line + 6, &inputs[plan.input_count++]);
    }
    if (!strncmp(line, "output ", 7)) {
        return plan.output_count < MAX_TENSORS && parse_tensor(line + 7, &outputs[plan.output_count++]);
    }
    if (!strncmp(line, "option ", 7) && option_count < MAX_OPTIONS) {
        int i = option_count++;
        return sscanf(line + 7, "%63s %255[^\n]", options[i].key, options[i].value) >= 1;
    }
    return sscanf(line, "threads %d", &plan.threads) == 1 || sscanf(line, "steps %d", &plan.steps) == 1 ||
           sscanf(line, "cases %d", &plan.cases) == 1 || sscanf(line, "arena %zu", &plan.arena_bytes) == 1 ||
           sscanf(line, "state %zu", &plan.state_bytes) == 1;
}

static edge_error parse(char *text) {
    int version;
    char *rest, *line = strtok_r(text, "\n", &rest);
    if (!line || sscanf(line, "edgewright-plan %d", &version) != 1 || version != PLAN_VERSION) {
        return "plan.txt is not a plan that this runner reads";
    }
    while ((line = strtok_r(NULL, "\n", &rest))) {
        if (!parse_line(line)) return edge_fail("plan.txt has a line that this runner cannot take: %s", line);
    }
    return plan.threads < 1 || plan.steps < 0 ? "plan.txt is incomplete" : NULL;
}

/* Fresh pages are zero and aligned, and take no memory until they are touched. */
static int allocate(void **buffer, size_t bytes) {
    if (bytes > SIZE_MAX - SLACK) return 0;
    *buffer = mmap(NULL, bytes + SLACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return *buffer != MAP_FAILED;
}

/* Those that this process may use, which a cpuset can make fewer than the board's. Below 1 if unknown. */
static long usable_cores(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

static edge_error read_plan(void) {
    plan = (edge_instance){
        .inputs = inputs, .outputs = outputs, .input_data = input_data, .output_data = output_data};
    option_count = 0;
    char *text = read_text("plan.txt");
    if (!text) return edge_fail("cannot read plan.txt: %s", strerror(errno));
    edge_error error = parse(text);
    free(text);
    if (error) return error;
    long cores = usable_cores();
    if (cores >= 1 && cores < plan.threads) plan.threads = (int)cores;
    int fits = allocate(&plan.arena, plan.arena_bytes) && allocate(&plan.state, plan.state_bytes);
    for (int i = 0; fits && i < plan.input_count; i++) fits = allocate(&input_data[i], inputs[i].bytes);
    for (int i = 0; fits && i < plan.output_count; i++) fits = allocate(&output_data[i], outputs[i].bytes);
    return fits ? NULL : "the device has too little memory for this model";
}

edge_error platform_prepare(edge_instance *model) {
    edge_error error = prepared ? NULL : read_plan();
    prepared = !error;
    if (prepared) *model = plan;
    return error;
}

const char *edge_option(const char *key) {
    for (int i = 0; i < option_count; i++) {
        if (!strcmp(options[i].key, key)) return options[i].value;
    }
    return NULL;
}

edge_error edge_map(const char *name, const void **data, size_t *size) {
    if (mapping_count == MAX_MAPPINGS) return "too many files are mapped";
    struct stat status;
    void *mapped = MAP_FAILED;
    int file = open(name, O_RDONLY | O_CLOEXEC);
    if (file >= 0 && fstat(file, &status) == 0) {
        *size = (size_t)status.st_size;
        mappings[mapping_count].size = *size ? *size : 1;
        mapped = mmap(NULL, mappings[mapping_count].size, PROT_READ, MAP_PRIVATE, file, 0);
    }
    edge_error error = mapped == MAP_FAILED ? edge_fail("cannot map %s: %s", name, strerror(errno)) : NULL;
    if (file >= 0) close(file);
    if (!error) *data = mappings[mapping_count++].data = mapped;
    return error;
}

void platform_unmap(void) {
    for (; mapping_count; mapping_count--) {
        munmap(mappings[mapping_count - 1].data, mappings[mapping_count - 1].size);
    }
}

edge_error platform_cases(const void **cases, size_t *size) { return edge_map("check.bin", cases, size); }
