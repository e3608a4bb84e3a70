#ifndef ANVIL_TESTS_NET_UNRULY_PROVIDER_H
#define ANVIL_TESTS_NET_UNRULY_PROVIDER_H

#define UNRULY_DEVICE 3

/* How often memory was registered as that of CUDA device UNRULY_DEVICE. */
extern _Atomic unsigned unruly_device_registrations;

#endif
