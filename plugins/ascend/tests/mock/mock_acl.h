/* What a mock kernel needs from the mock runtime. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    void *tensor[5]; /* Device addresses. */
    size_t count;
    uint16_t scalar;
} Work;

/* The host's view of device memory. It aborts if the address is not inside a live allocation. */
void *mock_host(void *address);
/* `run` is called at the next synchronise, and not before. */
int mock_enqueue(void *stream, const char *name, void (*run)(Work *), Work work);
/* Whether MOCK_FAULT names this fault. */
int mock_fault(const char *name);

static inline int half_is_infinite(uint16_t bits) { return (bits & 0x7fff) == 0x7c00; }
