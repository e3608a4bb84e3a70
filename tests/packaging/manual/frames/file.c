/* For a snippet at file scope. */
#include <anvil/anvil.h>
#include <anvil/coll.h>
#include <anvil/device.h>
#include <stdio.h>

#ifdef SNIPPET
#include SNIPPET
#endif
