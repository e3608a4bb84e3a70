property_tests = {}
foreach name, parts : {'programs': ['program.c', 'run.c'], 'order': [], 'refusals': [], 'huge': []}
  property_tests += {name: executable('test-' + name, 'test_@0@.c'.format(name), parts,
    dependencies: [test_support_dep, plugin_dep, cpu_archive_dep])}
  test('property-' + name, property_tests[name], env: test_env, depends: test_depends, timeout: 900)
endforeach

# The same programs on the other paths. A sanitizer's runtime must be loaded first, which rules out preloading.
elsewhere = {}
if libfabric.found()
  elsewhere += {'network': ['NCCL_GIN_ANVIL_FORCE_NET=1']}
endif
if is_variable('fake_amd') and get_option('b_sanitize') == 'none'
  hip = ['LD_PRELOAD=' + fake_amd.full_path(), 'NCCL_GIN_ANVIL_PLATFORM=hip', 'FAKE_AMD_MACHINE=mi300x']
  elsewhere += {'hip': hip, 'hip-driver-copies': [hip, 'FAKE_AMD_FAIL=second-drm']}
endif
foreach name, settings : elsewhere
  test('property-programs-' + name, property_tests['programs'], env: [settings, 'ANVIL_TEST_SEEDS=3'],
    depends: get_variable('fake_amd', []), timeout: 900)
endforeach
