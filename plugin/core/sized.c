/* Public structs that grow: a caller's may be shorter or longer than ours. */
#include <string.h>

#include "plugin/core/core.h"
#include "plugin/util/system.h"

/* No struct will be larger, so this catches a size that was never set. */
#define LARGEST_STRUCT 4096

static int read_size(const char *name, const void *given, size_t first_size, size_t *size)
{
	if (!given)
		return anvil_fail(-EINVAL, "the struct %s is null", name);
	memcpy(size, given, sizeof(*size));
	if (*size < first_size || *size > LARGEST_STRUCT)
		return anvil_fail(-EINVAL, "%s.size is %zu. Set it to sizeof(struct %s).", name, *size, name);
	return 0;
}

int anvil_read_sized(const char *name, const void *given, void *ours, size_t our_size, size_t first_size)
{
	size_t size;
	int err = read_size(name, given, first_size, &size);
	if (err)
		return err;
	for (size_t i = our_size; i < size; i++)
		if (((const char *)given)[i])
			return anvil_fail(-EINVAL,
					  "struct %s sets a field that gin-anvil %s does not know. Upgrade it.", name,
					  anvil_version());
	memset(ours, 0, our_size);
	memcpy(ours, given, ANVIL_MIN(size, our_size));
	return 0;
}

int anvil_write_sized(const char *name, void *given, const void *ours, size_t our_size, size_t first_size)
{
	size_t size;
	int err = read_size(name, given, first_size, &size);
	if (err)
		return err;
	memset(given, 0, size);
	memcpy(given, ours, ANVIL_MIN(size, our_size));
	memcpy(given, &size, sizeof(size));
	return 0;
}
