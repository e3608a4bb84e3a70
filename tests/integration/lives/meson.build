lives_deps = [test_support_dep, plugin_dep, cpu_archive_dep]
has_network = '-DHAS_NETWORK=@0@'.format(libfabric.found().to_int())
provider_path = libfabric.found() ? [unruly_path] : []
provider = libfabric.found() ? [unruly_provider] : []

test('lives',
  executable('test-lives', 'test_lives.c', 'clock.c', 'life.c', 'story.c', c_args: [has_network, provider_path],
    dependencies: lives_deps),
  depends: provider, timeout: 600, priority: early)
test('lives-process', executable('test-process', 'test_process.c', c_args: has_network, dependencies: lives_deps),
  env: test_env, depends: test_depends, timeout: 300)
if sanitized
  test('lives-lateness', skip, args: 'a sanitizer keeps the clock from running fast')
else
  test('lives-lateness', executable('test-lateness', 'test_lateness.c', 'clock.c', dependencies: lives_deps),
    timeout: 300, priority: early)
endif
