plugin_sources += files('aql.c', 'copier.c', 'copy.c', 'engines.c', 'freer.c', 'hip.c', 'hip_kernels.c', 'kfd.c',
  'launch.c', 'memory.c', 'queue.c', 'runtime.c', 'sharing.c', 'stream.c', 'topology.c')
foreach target, compiler : kernel_compilers
  plugin_sources += target == 'ptx' ? [] : compiler.process('hip_kernels.c')
endforeach
