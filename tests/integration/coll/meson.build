coll_streams = static_library('coll-streams', 'streams.c', dependencies: [test_support_dep, internals_dep])
coll_wraps = {'properties': '-Wl,--wrap=malloc,--wrap=calloc', 'blocks': '-Wl,--wrap=gethostname'}
foreach name : ['pieces', 'properties', 'errors', 'progress', 'departures', 'blocks']
  test('coll-' + name,
    executable('test-' + name, 'test_' + name + '.c', link_with: coll_streams,
      link_args: coll_wraps.get(name, []),
      dependencies: [test_support_dep, internals_dep]),
    env: test_env, depends: test_depends, timeout: 300, priority: early)
endforeach

if is_variable('fake_amd')
  test('coll-hip',
    executable('test-hip', 'test_hip.c', link_with: fake_amd, dependencies: [internals_dep, test_support_dep]),
    env: test_env, depends: test_depends, suite: 'amd', timeout: 300)
endif

mpirun = find_program('mpirun', required: false)
if mpi.found() and mpirun.found() and get_option('b_sanitize') == 'none'
  test('coll-mpi-example', mpirun, args: ['-n', '3', mpi_example], timeout: 300,
    env: ['NCCL_GIN_ANVIL_PLATFORM=cpu', 'NCCL_SOCKET_IFNAME=lo', 'OMPI_ALLOW_RUN_AS_ROOT=1',
      'OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1', 'OMPI_MCA_rmaps_base_oversubscribe=1', 'PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe',
      'OMPI_MCA_btl=self,vader', 'OMPI_MCA_oob_tcp_if_include=lo'])
endif
