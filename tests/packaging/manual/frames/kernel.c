/* For the body of a kernel. */
#include <anvil/device.h>

#ifdef SNIPPET
void snippet(const struct anvil_dev_context *context, const struct anvil_dev_window *in,
	     const struct anvil_dev_window *out, int next, uint64_t bytes)
{
#include SNIPPET
}
#endif
