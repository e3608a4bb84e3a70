#ifndef ANVIL_TESTS_HOST_MAPPINGS_H
#define ANVIL_TESTS_HOST_MAPPINGS_H

/* Bytes that mmap() has given and munmap() has not taken back. Always 0 under a sanitizer, which needs those calls. */
long test_mapped_bytes(void);

#endif
