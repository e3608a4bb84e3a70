/* The windows and contexts of a connection. */
#include "plugin/core/registry.h"
#include "plugin/export/slots.h"

static int find_mode(const char *slot, const void *comm, struct anvil_mode *mode)
{
	return anvil_slot_mode_of(comm, mode) ? 0 : anvil_fail(-EINVAL, "%s: the connection is null or closed", slot);
}

static void *gin_handle_of(struct anvil_window *window, const struct anvil_mode *mode)
{
	if (mode->hosted)
		return window;
	char *record = (char *)anvil_window_device(window);
	return mode->format.view == ANVIL_VIEW_GDAKI ? record - sizeof(struct anvil_gdaki_window) : record;
}

ncclResult_t anvil_slot_register(void *comm, void *data, size_t size, int type, uint64_t flags, void **mhandle,
				 void **gin_handle)
{
	/* The platform knows the type better, and every window has the strict order that a flag may ask for. */
	(void)type;
	(void)flags;
	struct anvil_mode mode;
	struct anvil_window *window;
	int err = find_mode("regMrSym", comm, &mode);
	if (err)
		return anvil_result(err);
	/* Without its outputs this rank still takes part, so that the others fail too. */
	if (!mhandle || !(gin_handle || mode.hosted))
		return anvil_result(anvil_window_register(comm, data, size, 0, NULL));
	if ((err = anvil_window_register(comm, data, size, 0, &window)))
		return anvil_result(err);
	*mhandle = window;
	if (gin_handle)
		*gin_handle = gin_handle_of(window, &mode);
	return ncclSuccess;
}

/* The range is mapped in this process already, and the platform exports it from there. */
ncclResult_t anvil_slot_register_dmabuf(void *comm, void *data, size_t size, int type, uint64_t offset, int fd,
					uint64_t flags, void **mhandle, void **gin_handle)
{
	(void)offset;
	(void)fd;
	return anvil_slot_register(comm, data, size, type, flags, mhandle, gin_handle);
}

ncclResult_t anvil_slot_deregister(void *comm, void *mhandle)
{
	(void)comm;
	if (anvil_registry_has(mhandle, ANVIL_OBJECT_WINDOW))
		anvil_window_deregister(mhandle);
	return ncclSuccess;
}

static struct nccl_device_handle describe(const struct anvil_context_group *group, const struct anvil_mode *mode)
{
	const struct anvil_view_format *format = &group->shape.format;
	bool proxy = format->view == ANVIL_VIEW_PROXY;
	size_t each = format->view_size ? format->view_size : sizeof(struct anvil_dev_context);
	return (struct nccl_device_handle){.netDeviceType = proxy ? NCCL_GIN_PROXY : mode->type,
					   .netDeviceVersion = proxy ? NCCL_GIN_PROXY_DEVICE_VERSION : mode->version,
					   .handle = group->table.address,
					   .size = group->shape.count * each};
}

static ncclResult_t create_context(void *comm, const struct nccl_gin_config_v14 *given, void **out,
				   struct nccl_device_handle **device_handle)
{
	struct anvil_mode mode;
	int err = find_mode("createContext", comm, &mode);
	if (err)
		return anvil_result(err);
	struct anvil_context_config config = {0};
	struct anvil_view_format format = {0};
	int status = given && out && (device_handle || mode.hosted)
			     ? anvil_mode_adapt(&mode, given->backendVersion, given->rankStride, &format)
			     : anvil_fail(-EINVAL, "createContext: the configuration or an output is null");
	if (!status)
		config = (struct anvil_context_config){.contexts = given->v13.nContexts,
						       .signals = given->v13.nSignals,
						       .counters = given->v13.nCounters,
						       .queue_depth = given->v13.queueDepth};
	struct anvil_context *context;
	if ((err = anvil_context_open(comm, status, &config, format, &context)) || status)
		return anvil_result(err);
	context->device_handle = describe(&context->group, &mode);
	if (device_handle)
		*device_handle = mode.hosted ? NULL : &context->device_handle;
	*out = context;
	return ncclSuccess;
}

ncclResult_t anvil_slot_create_context_v13(void *comm, struct nccl_gin_config_v13 *config, void **context,
					   struct nccl_device_handle **device_handle)
{
	return create_context(comm, config ? &(struct nccl_gin_config_v14){*config, ANVIL_HOSTS_OWN_LAYOUT, 1} : NULL,
			      context, device_handle);
}

ncclResult_t anvil_slot_create_context_v14(void *comm, struct nccl_gin_config_v14 *config, void **context,
					   struct nccl_device_handle **device_handle)
{
	return create_context(comm, config, context, device_handle);
}

ncclResult_t anvil_slot_destroy_context(void *context)
{
	if (anvil_registry_has(context, ANVIL_OBJECT_CONTEXT))
		anvil_context_destroy(context);
	return ncclSuccess;
}

ncclResult_t anvil_slot_query_last_error(void *context, bool *has_error)
{
	if (!has_error)
		return anvil_reject_null_output("queryLastError");
	*has_error = anvil_registry_has(context, ANVIL_OBJECT_CONTEXT) && anvil_context_error(context);
	return ncclSuccess;
}
