plugin_sources += files('api.c', 'batch.c', 'coll_kernels.c', 'launch.c', 'plan.c', 'state.c', 'streamed.c', 'sync.c',
  'watchdog.c')
foreach target, compiler : kernel_compilers
  plugin_sources += compiler.process('coll_kernels.c')
endforeach
