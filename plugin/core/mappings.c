#include "plugin/core/mappings.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "plugin/util/log.h"

struct anvil_mapping {
	struct anvil_import import;
	uint64_t start; /* of the first segment, here */
	size_t users;
	bool listed;
	struct key {
		uint64_t peer, owners_start, segments;
	} key;
	struct anvil_export_segment segment[];
};

static int compare(const void *first, const void *second)
{
	const struct anvil_mapping *a = first, *b = second;
	int order = memcmp(&a->key, &b->key, sizeof(a->key));
	return order ? order : memcmp(a->segment, b->segment, a->key.segments * sizeof(*a->segment));
}

/* An address and a size are not enough: the owner may have freed that memory, and have new memory there. */
static bool is_identified(const struct anvil_export_record *record)
{
	for (uint32_t i = 0; i < record->segments; i++)
		if (!record->segment[i].identity)
			return false;
	return true;
}

static int import(struct anvil_mappings *mappings, struct anvil_device *device,
		  const struct anvil_import_source *source, struct anvil_mapping *mapping)
{
	int err = device->platform->import_range(device, source, &mapping->import);
	if (err)
		return err;
	mapping->start = mapping->import.address - source->record->offset;
	mapping->listed = is_identified(source->record) && tsearch(mapping, &mappings->tree, compare);
	return 0;
}

int anvil_mapping_acquire(struct anvil_mappings *mappings, struct anvil_device *device, int peer,
			  const struct anvil_import_source *source, struct anvil_mapping **out, uint64_t *address)
{
	const struct anvil_export_record *record = source->record;
	const size_t segment_bytes = record->segments * sizeof(*record->segment);
	struct anvil_mapping *mapping = calloc(1, sizeof(*mapping) + segment_bytes);
	if (!mapping)
		return anvil_fail_quietly(-ENOMEM, "no host memory to list a mapping");
	mapping->key = (struct key){(uint64_t)peer, record->address - record->offset, record->segments};
	memcpy(mapping->segment, record->segment, segment_bytes);

	struct anvil_mapping **known = tfind(mapping, &mappings->tree, compare);
	int err = known ? 0 : import(mappings, device, source, mapping);
	if (known || err)
		free(mapping);
	if (err)
		return err;
	*out = known ? *known : mapping;
	(*out)->users++;
	*address = (*out)->start + record->offset;
	return 0;
}

void anvil_mapping_release(struct anvil_mappings *mappings, struct anvil_device *device, struct anvil_mapping *mapping)
{
	if (--mapping->users)
		return;
	if (mapping->listed)
		tdelete(mapping, &mappings->tree, compare);
	device->platform->import_release(device, &mapping->import);
	free(mapping);
}
