# Only its headers: the library is opened at run time.
libfabric = dependency('libfabric', version: '>=1.11', required: get_option('network'))
if libfabric.found()
  system_deps += libfabric.partial_dependency(compile_args: true, includes: true)
  plugin_sources += files('cloexec.c', 'endpoint.c', 'fabric.c', 'library.c', 'memory.c', 'pci.c', 'provider.c')
else
  plugin_sources += files('absent.c')
endif
summary('Jobs that span hosts', libfabric.found(), bool_yn: true)
