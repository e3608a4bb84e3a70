/* <linux/kfd_ioctl.h> asks for this path, which distributions install under libdrm/. */
#include <libdrm/drm.h>
