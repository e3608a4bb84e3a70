coll_kernels = files('coll_direct.c', 'coll_routed.c')
plugin_sources += coll_kernels + files('api.c', 'launch.c', 'plan.c', 'state.c', 'streamed.c',
  'watchdog.c')
foreach target, compiler : kernel_compilers
  plugin_sources += compiler.process(coll_kernels)
endforeach
