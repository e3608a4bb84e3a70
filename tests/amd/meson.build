libdrm = dependency('libdrm_amdgpu', required: false)
skip = find_program('skip')

if libdrm.found() and 'gfx950' in kernel_compilers
  subdir('fake')
  foreach name : ['queues', 'sharing']
    test('amd-' + name,
      executable('test-amd-' + name, 'test_' + name + '.c', link_with: fake_amd,
        dependencies: [internals_dep, test_support_dep]),
      env: test_env, depends: test_depends, suite: 'amd', timeout: 300)
  endforeach
else
  test('amd-fake-driver', skip, args: 'it needs libdrm-dev, clang-22 and lld-22', suite: 'amd')
endif
