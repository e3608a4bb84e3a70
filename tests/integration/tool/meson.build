faulty_tool = executable('gin-anvil-faulty', 'faults.c', include_directories: includes, dependencies: command_dep,
  link_args: '-Wl,--wrap=anvil_dev_put,--wrap=anvil_dev_signal,--wrap=anvil_dev_flush')
test('tool', executable('test-tool', 'test_tool.c', link_with: runner, dependencies: [test_support_dep, internals_dep]),
  env: {'TOOL': tool.full_path(), 'FAULTY_TOOL': faulty_tool.full_path(),
    'SETTINGS_PAGE': meson.project_source_root() / 'docs/settings.md'},
  depends: [tool, faulty_tool], timeout: 600, priority: early)

if get_option('b_sanitize') == 'none'
  test('plot', find_program('check-plot'), args: [tool, files('../../../tools/plot')], timeout: 300)
endif

# ThreadSanitizer cannot see an ordering that passes through another process, and libfabric leaks. The tests of
# tests/integration/net allow for both.
if libfabric.found() and get_option('b_sanitize') == 'none'
  test('selftest-hosts', tool, env: ['NCCL_SOCKET_IFNAME==lo'], timeout: 300, args: ['selftest', '--platform', 'cpu',
    '--ranks', '3', '--per-host', '2', '--only', 'alltoall,get,barrier', '--deadline', '120'])
endif

# With no usable GPU the command says why and exits with 77, which is a skip.
foreach name, arguments : {
    'threads': ['--ranks', '8'], 'processes': ['--ranks', '3', '--processes'], 'huge': ['--only', 'huge']}
  test('selftest-gpu-' + name, tool, args: ['selftest', '--platform', 'auto', arguments],
    suite: 'gpu', timeout: 300, kwargs: alone)
endforeach
