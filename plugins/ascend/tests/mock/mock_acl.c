/* A stand-in for CANN's runtime, profiler and aclnn ops. Launches wait for a synchronise, the host cannot read
   device addresses, and at exit a ledger of leaks and misuses goes to MOCK_LEDGER. */
#include "mock_acl.h"
#include <stdio.h>
#include <sys/stat.h>

#define DEVICE_BIT (1ULL << 62)
#define INVALID 100000
#define MAY_FAIL if (mock_fault(__func__)) return 507000

int kassayMockAcl = 1;

static struct { char *start; size_t size; } blocks[256];
static struct { const char *name; void (*run)(Work *); Work work; } queue[16];
static int queued, held, misuses, launches, profiled, initialised, device_set, the_stream;
static char profile_path[4096];
static FILE *profile;

int mock_fault(const char *name) {
    const char *fault = getenv("MOCK_FAULT");
    return fault && !strcmp(fault, name);
}

static int misuse(void) { return ++misuses, INVALID; }

static char *find(const void *address, size_t size) {
    char *host = (char *)((uintptr_t)address ^ DEVICE_BIT);
    for (int i = 0; i < 256; i++)
        if (blocks[i].start && host >= blocks[i].start && host + size <= blocks[i].start + blocks[i].size) return host;
    return NULL;
}

void *mock_host(void *address) {
    char *host = find(address, 1);
    if (!host) abort();
    return host;
}

int mock_enqueue(void *stream, const char *name, void (*run)(Work *), Work work) {
    if (stream != &the_stream || queued == 16) return misuse();
    queue[queued].name = name, queue[queued].run = run, queue[queued++].work = work;
    return 0;
}

__attribute__((destructor)) static void write_ledger(void) {
    FILE *ledger = getenv("MOCK_LEDGER") ? fopen(getenv("MOCK_LEDGER"), "a") : NULL;
    if (ledger) fprintf(ledger, "%d %d %d\n", held, misuses + queued, launches), fclose(ledger);
}

int aclInit(const char *config) { MAY_FAIL; return initialised++ ? misuse() : (held++, 0); }
int aclFinalize(void) { return device_set ? misuse() : (held--, 0); }
const char *aclGetRecentErrMsg(void) { return "a planted fault"; }
const char *aclrtGetSocName(void) { return "MockAscend"; }
int aclrtGetDeviceCount(uint32_t *count) { return *count = 2, 0; }
int aclrtSetDevice(int32_t index) { MAY_FAIL; return initialised ? (device_set = 1, held++, 0) : misuse(); }
int aclrtResetDevice(int32_t index) { return device_set = 0, held--, 0; }
int aclrtCreateStream(void **stream) { MAY_FAIL; return device_set ? (*stream = &the_stream, held++, 0) : misuse(); }
int aclrtDestroyStream(void *stream) { return stream == &the_stream && device_set ? (held--, 0) : misuse(); }

int aclrtMalloc(void **address, size_t size, int policy) {
    int i = 0;
    while (blocks[i].start) i++;
    if (i == 2) MAY_FAIL;
    if (!size || !device_set) return misuse();
    blocks[i].start = calloc(size, 1), blocks[i].size = size;
    return *address = (void *)((uintptr_t)blocks[i].start ^ DEVICE_BIT), held++, 0;
}

int aclrtFree(void *address) {
    for (int i = 0; i < 256 && !queued && device_set; i++)
        if (blocks[i].start && blocks[i].start == find(address, 1))
            return free(blocks[i].start), blocks[i].start = NULL, held--, 0;
    return misuse();
}

int aclrtMemcpy(void *to, size_t most, const void *from, size_t size, int kind) {
    MAY_FAIL;
    if (kind == 1) to = find(to, size);
    else from = kind == 2 ? find(from, size) : NULL;
    return !to || !from || size > most || queued ? misuse() : (memcpy(to, from, size), 0);
}

/* Launch n of a profile takes 10 + n us, but the first takes 900. A helper task lies inside each. */
int aclrtSynchronizeStream(void *stream) {
    int count = queued;
    queued = 0;
    for (int i = 0; i < count; i++, launches++) {
        queue[i].run(&queue[i].work);
        if (!profile || (profiled++ == 1 && mock_fault("lost_record"))) continue;
        long long start = 1736413971558972 + 1000LL * profiled;
        int time = profiled == 1 ? 900 : 10 + profiled;
        fprintf(profile, "0,%s,AIV_SQE,2,%d,%d.5,\"%lld.125\t\",N/A\n", queue[i].name, profiled, time, start);
        fprintf(profile, "0,helper,KERNEL_AICPU,3,%d,4,\"%lld.125\t\",N/A\n", profiled, start + 1);
        fprintf(profile, "0,N/A,EVENT_RECORD,2,%d,0.02,\"%lld.125\t\",N/A\n", profiled, start + 950);
    }
    MAY_FAIL;
    return 0;
}

int aclprofInit(const char *path, size_t length) {
    MAY_FAIL;
    snprintf(profile_path, sizeof profile_path - 4, "%.*s/PROF_000001", (int)length, path);
    return mkdir(profile_path, 0700), strcat(profile_path, "/raw"), held++, 0;
}
int aclprofFinalize(void) { return held--, 0; }
void *aclprofCreateConfig(uint32_t *ids, uint32_t n, int metrics, void *events, uint64_t flags) {
    return n == 1 && flags & 2 ? (held++, profile_path) : NULL;
}
int aclprofDestroyConfig(void *config) { return config == profile_path ? (held--, 0) : misuse(); }
int aclprofStart(void *config) { MAY_FAIL; return profile = fopen(profile_path, "w"), held++, 0; }
int aclprofStop(void *config) { return fclose(profile), profile = NULL, held--, 0; }

typedef struct { void *data; size_t count, rank; int dtype; } Tensor;
enum { HALF = 1, BOOL = 12 };

void *aclCreateTensor(int64_t *sizes, uint64_t rank, int dtype, int64_t *strides, int64_t offset, int format,
                      int64_t *storage, uint64_t storage_rank, void *data) {
    Tensor *tensor = malloc(sizeof *tensor);
    *tensor = (Tensor){data, 1, rank, dtype};
    for (int i = rank - 1; i >= 0; tensor->count *= sizes[i--]) misuses += strides[i] != (int64_t)tensor->count;
    misuses += format != 2 || offset || !find(data, tensor->count * (dtype == HALF ? 2 : 1));
    return held++, tensor;
}
void *aclCreateScalar(void *value, int dtype) { return dtype == HALF ? (held++, memcpy(malloc(2), value, 2)) : NULL; }
int aclDestroyTensor(void *tensor) { return queued ? misuse() : (free(tensor), held--, 0); }
int aclDestroyScalar(void *scalar) { return aclDestroyTensor(scalar); }

static void run_isinf(Work *work) {
    uint16_t *x = mock_host(work->tensor[0]);
    uint8_t *out = mock_host(work->tensor[1]);
    for (size_t i = 0; i < work->count; i++) out[i] = half_is_infinite(x[i]);
}

static void run_or(Work *work) {
    uint8_t *a = mock_host(work->tensor[0]), *b = mock_host(work->tensor[1]), *out = mock_host(work->tensor[2]);
    for (size_t i = 0; i < work->count; i++) out[i] = a[i] || b[i];
}

static void run_fill(Work *work) {
    uint16_t *x = mock_host(work->tensor[0]);
    uint16_t value = work->tensor[2] ? *(uint16_t *)mock_host(work->tensor[2]) : work->scalar;
    uint8_t *mask = mock_host(work->tensor[1]);
    for (size_t i = 0; i < work->count; i++) x[i] = mask[i] ? value : x[i];
}

static int plan(int is_sound, Work work, uint64_t *size, void **executor) {
    if (!is_sound) return INVALID;
    return *size = work.tensor[2] ? 64 : 0, *executor = memcpy(malloc(sizeof work), &work, sizeof work), held++, 0;
}

int aclnnIsInfGetWorkspaceSize(Tensor *x, Tensor *out, uint64_t *size, void **executor) {
    return plan(x->dtype == HALF && out->dtype == BOOL, (Work){{x->data, out->data}, x->count}, size, executor);
}
int aclnnLogicalOrGetWorkspaceSize(Tensor *a, Tensor *b, Tensor *out, uint64_t *size, void **executor) {
    return plan(out->dtype == BOOL, (Work){{a->data, b->data, out->data}, a->count}, size, executor);
}
int aclnnInplaceMaskedFillScalarGetWorkspaceSize(Tensor *x, Tensor *mask, uint16_t *value, uint64_t *size,
                                                 void **executor) {
    return plan(mask->dtype == BOOL, (Work){{x->data, mask->data}, x->count, *value}, size, executor);
}
int aclnnInplaceMaskedFillTensorGetWorkspaceSize(Tensor *x, Tensor *mask, Tensor *value, uint64_t *size,
                                                 void **executor) {
    Work work = {{x->data, mask->data, value->data}, x->count};
    return plan(mask->dtype == BOOL && !value->rank, work, size, executor);
}

#define OP(name, run)                                                        \
    int name(void *workspace, uint64_t size, Work *executor, void *stream) { \
        Work work = *executor;                                               \
        free(executor), held--;                                              \
        MAY_FAIL;                                                            \
        if (size && !find(workspace, size)) return misuse();                 \
        return mock_enqueue(stream, #name, run, work);                       \
    }
OP(aclnnIsInf, run_isinf)
OP(aclnnLogicalOr, run_or)
OP(aclnnInplaceMaskedFillScalar, run_fill)
OP(aclnnInplaceMaskedFillTensor, run_fill)
