if libfabric.found()
  net_bench = executable('net-bench', 'net.c', 'net_bare.c', 'net_plugin.c', link_with: [runner, launcher],
    dependencies: internals_dep)
endif

moe_benches = {}
# Each is compiled and linked apart, so that a change to the plugin does not cost nvcc's minutes.
foreach release : nccl_releases
  benchmarks = {'coll-bench': ['coll.cu', [], link_plugin], 'moe-bench': ['moe.cu', [], link_plugin]}
  foreach build, flags : gin_builds
    benchmarks += {'gin-bench-' + build: ['gin.cu', flags, []]}
  endforeach
  if release['version'] == nccl_releases[-1]['version']
    benchmarks += {'gin-bench-lent': ['gin.cu', [gin_builds['header'], '-DANVIL_LENT_BYTES=2048'], []]}
  endif
  foreach benchmark, recipe : benchmarks
    name = benchmark + '-' + release['version']
    object = custom_target(input: recipe[0], output: name + '.o', depfile: name + '.d',
      command: [release['compile'], recipe[1], '-c'])
    program = custom_target(input: object, output: name, depends: plugin,
      command: [nvcc, '@INPUT@', '-o', '@OUTPUT@', runner, release['libraries'], recipe[2], link_internals])
    gpu_programs += program
    moe_benches += benchmark == 'moe-bench' ? {name: program} : {}
  endforeach
endforeach
