if libfabric.found()
  executable('net-bench', 'bare.c', 'main.c', 'plugin.c', 'scaling.c', dependencies: internals_dep)
endif
