# Under the file names of the real ones, by which the plugin tells the vendors apart.
mock_nccl = shared_library('nccl', 'release.c', include_directories: includes, soversion: 2)
mock_rccl = shared_library('rccl', 'release.c', include_directories: includes, soversion: 1)

test_support = static_library('test-support', 'check.c', 'fixture.c', 'host.c', 'host_checks.c', 'host_rma.c',
  'leaks.c', 'log.c', 'ranks.c',
  c_args: ['-DMOCK_NCCL_PATH="@0@"'.format(mock_nccl.full_path()), '-DMOCK_RCCL_PATH="@0@"'.format(mock_rccl.full_path())],
  include_directories: includes, link_with: launcher, dependencies: [cmocka, system_deps])
test_support_dep = declare_dependency(link_with: test_support, include_directories: includes,
  dependencies: [cmocka, system_deps])

# For test(): `env: test_env, depends: test_depends`. A copy of test_env can be added to.
test_env = environment()
test_env.set('ANVIL_TEST_PLUGIN', plugin.full_path())
test_depends = [mock_nccl, mock_rccl, plugin, plugin_links]

test('support', executable('test-support', 'test_support.c', dependencies: test_support_dep),
  env: test_env, depends: test_depends, timeout: 300)

# For a test that cannot run here: `test(name, skip, args: 'why')`.
skip = find_program('skip')
