/* Takes the transport's place in a build without libfabric's headers. */
#include "plugin/transport/transport.h"
#include "plugin/util/log.h"

int anvil_fabric_transport_create(const struct anvil_transport_config *config, struct anvil_transport **out)
{
	(void)out;
	return anvil_bootstrap_agree(
		config->bootstrap, "opening the network",
		anvil_fail(-ENOSYS,
			   "rank %d: the job spans hosts, but gin-anvil was built without libfabric. "
			   "Install its headers (Debian and Ubuntu: libfabric-dev), and build again.",
			   config->rank));
}
