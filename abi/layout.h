/* What every layout header needs, in the subset that C11 and C++ share. */
#ifndef ANVIL_ABI_LAYOUT_H
#define ANVIL_ABI_LAYOUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define ANVIL_STATIC_ASSERT(condition) static_assert(condition, #condition)
#else
#define ANVIL_STATIC_ASSERT(condition) _Static_assert(condition, #condition)
#endif

#define ANVIL_ASSERT_SIZE(type, bytes) ANVIL_STATIC_ASSERT(sizeof(struct type) == (bytes))
#define ANVIL_ASSERT_OFFSET(type, field, bytes) ANVIL_STATIC_ASSERT(offsetof(struct type, field) == (bytes))

ANVIL_STATIC_ASSERT(sizeof(void *) == 8);

#endif
