if not libfabric.found()
  test('net', find_program('sh'), args: ['-c', 'echo "needs the headers of libfabric"; exit 77'])
  subdir_done()
endif

unruly_provider = shared_library('unruly-provider', 'unruly_provider.c', include_directories: includes,
  dependencies: [libfabric, system_deps])

foreach name : ['transport']
  test('net-' + name,
    executable('test-' + name, 'test_' + name + '.c', dependencies: [test_support_dep, internals_dep],
      c_args: '-DUNRULY_PROVIDER="@0@"'.format(unruly_provider.full_path())),
    env: test_env, depends: [test_depends, unruly_provider], timeout: 300)
endforeach
