/* Who a rank is: its host, its process and its secret. */
#ifndef ANVIL_BOOTSTRAP_IDENTITY_H
#define ANVIL_BOOTSTRAP_IDENTITY_H

#include "plugin/bootstrap/wire.h"

/* Fills in those, and the name of its socket. Logs nothing. */
int anvil_handle_identify(struct anvil_handle *handle);

#endif
